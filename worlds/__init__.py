"""The bundled worlds. Each uses only the public API, so each is an example to copy."""
