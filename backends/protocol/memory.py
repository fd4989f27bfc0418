"""Sums over a MemoryEstimate, which both ends of the contract need."""

from backends.protocol import worker_pb2 as pb

ANY_GPU = "the GPU"  # of a worker that does not name its devices


def total_bytes(memory: pb.MemoryEstimate) -> int:
    buffers = memory.compute_bytes + memory.checkpoint_bytes
    return memory.weights_bytes + memory.cache_bytes + buffers


def gpus_of(memory: pb.MemoryEstimate) -> list[pb.DeviceMemory]:
    if memory.gpus or not memory.gpu_bytes:
        return list(memory.gpus)
    free_bytes = memory.free_gpu_bytes
    return [pb.DeviceMemory(name=ANY_GPU, used_bytes=memory.gpu_bytes, free_bytes=free_bytes)]


def ram_bytes(memory: pb.MemoryEstimate) -> int:
    """All that lies in main memory, which includes what a unified GPU holds."""
    return total_bytes(memory) - sum(gpu.used_bytes for gpu in gpus_of(memory) if not gpu.unified)


def combined(memory: pb.MemoryEstimate, other: pb.MemoryEstimate) -> pb.MemoryEstimate:
    """`memory`, with the bytes of a second model in the same worker."""
    total = pb.MemoryEstimate()
    total.CopyFrom(memory)
    total.weights_bytes += other.weights_bytes
    total.cache_bytes += other.cache_bytes
    total.compute_bytes += other.compute_bytes
    total.mapped_bytes += other.mapped_bytes
    total.gpu_bytes += other.gpu_bytes
    total.projector_bytes += other.projector_bytes
    by_name = {gpu.name: gpu for gpu in total.gpus}
    for gpu in other.gpus:
        if gpu.name in by_name:
            by_name[gpu.name].used_bytes += gpu.used_bytes
        else:
            total.gpus.append(gpu)
    return total
