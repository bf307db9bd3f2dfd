"""The declarations of the settings."""

import triplegan.training.pipeline  # noqa: F401 (imports every settings class)
from triplegan.utils.settings import RegisteredConfig, Settings


def find_subclasses(base):
    return {subclass for child in base.__subclasses__() for subclass in {child} | find_subclasses(child)}


def test_every_setting_has_a_description():
    descriptions = {
        f"{settings_class.__name__}.{name}": field.description
        for settings_class in find_subclasses(Settings)
        if settings_class.__module__.startswith("triplegan.")
        for name, field in settings_class.model_fields.items()
        if not (name == "name" and issubclass(settings_class, RegisteredConfig))
    }
    assert descriptions.keys() >= {
        "TripleGANMethod.alpha",
        "FixMatch.threshold",
        "CompactC.width",
        "Adam.rate",
    }
    assert sorted(key for key, description in descriptions.items() if not description) == []
