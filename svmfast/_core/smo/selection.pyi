MAX_SINGLE_BLOCK_SIZE: int
BLOCK_TARGET_FRACTION: float
MIN_BLOCKS_FOR_RANDOMIZATION: int
MAX_SHARED_BLOCK_SIZE: int

def get_max_shared_block_size(is_costly: bool) -> int: ...
