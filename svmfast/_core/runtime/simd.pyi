from types import ModuleType

AVAILABLE: tuple[str, ...]
CHOSEN: str

def load(source: str) -> ModuleType: ...
