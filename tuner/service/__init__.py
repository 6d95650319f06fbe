"""The daemon that tunes what running programs missed."""
