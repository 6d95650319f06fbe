import http.server
import json
import os
import subprocess
import sys
import threading

import pytest

from tuner.kernels.errors import BadInput, Unavailable
from tuner.kernels.matmul import Matmul
from tuner.workloads import read_workload

LLAMA = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "torch_dtype": "float16",
    "hidden_size": 32,
    "intermediate_size": 80,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers": 3,
    "vocab_size": 100,
}
CALLS = {(32, 32): 6, (16, 32): 6, (80, 32): 6, (32, 80): 3, (100, 32): 1}


def layers(tokens, dtype="fp16"):
    return {Matmul(m, *nk, dtype=dtype): count for m in tokens for nk, count in CALLS.items()}


@pytest.fixture
def with_transformers():
    pytest.importorskip("transformers")


def builds_a_model(test):
    return pytest.mark.integration(pytest.mark.usefixtures("with_transformers")(test))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"name": "a package"}', "neither a trace's traceEvents nor a Hugging Face model_type"),
        ('{"model_type": "llama",\n oops}', "not valid JSON .*line 2"),
        (json.dumps(LLAMA | {"num_hidden_layers": 10**9}), "num_hidden_layers may be 2,048"),
    ],
)
def test_a_bad_config_is_refused_before_anything_is_built(read, text, message):
    with pytest.raises(BadInput, match=message):
        read(text)


def test_without_transformers_the_error_names_the_extra(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(Unavailable, match=r"tiletune\[hf\]"):
        read(json.dumps(LLAMA))


@builds_a_model
def test_tokens_give_m_and_dtype_replaces_the_configs(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA))
    assert read_workload(tmp_path).counts == layers([1, 512])
    assert read_workload(tmp_path, tokens="4,9", dtype="tf32").counts == layers([4, 9], "tf32")


@builds_a_model
def test_a_repositorys_own_code_never_runs(tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    own = {
        "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"},
        "architectures": ["Model"],
        "attn_implementation": "no such kernel",
    }
    (tmp_path / "config.json").write_text(json.dumps(LLAMA | own))
    assert read_workload(tmp_path, tokens=1).counts == layers([1])
    (tmp_path / "config.json").write_text(json.dumps(LLAMA | own | {"model_type": "own"}))
    with pytest.raises(BadInput, match="no model type 'own'"):
        read_workload(tmp_path)
    assert not (tmp_path / "ran").exists()


@builds_a_model
def test_what_is_not_listed_is_named(read):
    mixtral = LLAMA | {"model_type": "mixtral", "architectures": None}
    with pytest.warns(UserWarning, match="quantized"):
        found = read(json.dumps(mixtral | {"quantization_config": {"quant_method": "awq"}}))
    assert found.skipped == {"grouped matmul of experts": 3}


@builds_a_model
def test_an_image_model_gets_one_image_of_its_own_size(read):
    vit = LLAMA | {"model_type": "vit", "architectures": None, "image_size": 32, "patch_size": 8}
    patches, attention, *_ = read(json.dumps(vit)).problems
    assert (patches.op, patches.h, patches.stride) == ("conv2d", 32, (8, 8))
    assert attention == Matmul(17, 32, 32, dtype="fp16", bias=1)


@builds_a_model
def test_a_config_that_builds_no_model_gets_the_cause(read):
    with pytest.raises(BadInput, match="can't capture this model"):
        read(json.dumps(LLAMA | {"hidden_size": "wide"}))


@builds_a_model
def test_a_name_downloads_the_config_and_nothing_else(tmp_path):
    body, requested = json.dumps(LLAMA).encode(), set()

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            requested.add(self.path)
            self.send_response(200 if self.path.startswith("/org/tiny/") else 404)
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("ETag", '"1"')
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(body)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        environment = {k: v for k, v in os.environ.items() if not k.startswith("HF_")}
        environment |= {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
        }
        found, missing = (
            subprocess.run(
                [sys.executable, "-m", "tuner", "shapes", name, "--tokens", "1,16", "--json"],
                capture_output=True,
                text=True,
                env=environment,
            )
            for name in ("hf:org/tiny", "hf:org/typo")
        )
        hub.shutdown()
    counts = {row["problem"]: row["count"] for row in json.loads(found.stdout)}
    assert counts == {str(problem): count for problem, count in layers([1, 16]).items()}
    assert missing.returncode == 2
    assert missing.stderr.startswith("error: can't get the config of hf:org/typo")
    assert all(path.endswith("/config.json") for path in requested)
