"""From the options of a run to its complete `Config`: presets, the automatic recipe and overrides."""
