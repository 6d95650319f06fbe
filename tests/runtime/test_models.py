"""Small random Hugging Face models, from capture to the emulated kernels."""

import pytest
import torch

import tuner

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.integration


def gpt2():
    config = transformers.GPT2Config(n_layer=2, n_embd=32, n_head=2, vocab_size=101)
    ids = torch.randint(100, (2, 5))
    return transformers.GPT2LMHeadModel(config), {"input_ids": ids, "attention_mask": ids >= 0}


def resnet():
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1])
    model = transformers.ResNetForImageClassification(config)
    return model, {"pixel_values": torch.randn(1, 3, 16, 16)}


@pytest.mark.parametrize("build", [gpt2, resnet])
@torch.no_grad()
def test_capture_tune_and_optimize_keep_a_models_outputs(build, calls):
    model, inputs = build()
    expected = model.eval()(**inputs).logits
    problems = tuner.capture(model, **inputs)
    assert len(tuner.tune(problems, target="h100", trials=1)) == len(problems)
    with tuner.emulate("h100"):
        found = tuner.optimize(model)(**inputs).logits
    torch.testing.assert_close(found, expected, rtol=1e-2, atol=2e-3)  # Convolutions use tf32.
    assert calls() == {"exact": problems.total()}


def test_gpt2_compiles_to_the_same_graph_while_nothing_is_tuned(emulated):
    (model, inputs), graphs = gpt2(), []

    def backend(module, example_inputs):
        graphs.append([node.target for node in module.graph.nodes if node.op.startswith("call")])
        return module

    for wrap in tuner.restore, tuner.optimize:
        torch.compiler.reset()
        torch.compile(wrap(model.eval()), backend=backend, fullgraph=True)(**inputs)
    assert graphs[0] == graphs[1] and tuner.choices()


@pytest.mark.parametrize("batch", [1, 5, 48])
def test_llama_decodes_with_our_kernels(batch, crown, calls):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "vocab_size": 64}
    config = transformers.LlamaConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    model, prompt = transformers.LlamaForCausalLM(config).eval(), torch.randint(3, 64, (batch, 70))
    options = {"max_new_tokens": 3, "min_new_tokens": 3, "do_sample": False, "pad_token_id": 0}
    expected = model.generate(prompt, **options)
    crown([x.with_rows(m) for x in tuner.capture(model, prompt) for m in (1, 8, 64)])
    with tuner.emulate("h100"):
        assert torch.equal(tuner.optimize(model).generate(prompt, **options), expected)
    # Torch takes the prompt through seven layers. We take its last token's logits, and two steps.
    assert calls() == {"fallback": 7, "exact" if batch == 1 else "nearest": 1 + 2 * 8}
