"""The bundled gin presets."""
