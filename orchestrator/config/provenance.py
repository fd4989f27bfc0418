"""The line that sets a value, where the config's shape differs from that of its YAML."""

from orchestrator.config.catalog import Model
from orchestrator.config.schema.options import key_of


def where_item(model: Model, key: str, index: int) -> str:
    """`index` counts the config's items, which leave out the YAML's empty ones."""
    empty = (None, "") if key == "stopwords" else (None,)
    lines = [n for n, item in enumerate(_written(model, key)) if item not in empty]
    return model.where(key, *lines[index : index + 1])


def where_key(model: Model, key: str) -> str:
    """Also for a key that an item of `options` stands for."""
    items = [n for n, item in enumerate(_written(model, "options")) if key_of(str(item)) == key]
    if items and model.raw.get(key) in (None, ""):
        return model.where("options", items[-1])
    return model.where(key)


def _written(model: Model, key: str) -> list[object]:
    value = model.raw.get(key)
    return value if isinstance(value, list) else [value]
