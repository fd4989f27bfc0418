import pytest

from backends.protocol import worker_pb2 as pb
from orchestrator.pool.worker.load_options import NO_LIMIT, LoadDefaults, load_request
from tests.orchestrator.pool.worker.test_greedy import configured

EXPERTS = {"pattern": r"blk\.\d{1,2}\.ffn_.*_exps", "device": "CPU"}
ATTENTION = {"pattern": "attn(?=_q)", "device": "CUDA0"}
BOTH = {"tensor_overrides": [EXPERTS, ATTENTION]}


def request_for(folder, text, **defaults):
    model = configured(folder, text)
    assert not model.notices
    return load_request(model, LoadDefaults(**defaults))


@pytest.mark.parametrize(
    ("text", "placement"),
    [
        ("", {}),
        ("gpu_layers: -1", {"gpu_layers": -1}),
        ("f16: true", {"half_precision": True}),
        ("f16: false", {"full_precision": True}),
        ("cpu_moe: true\nn_cpu_moe: 3", {"cpu_moe_layers": -1}),
        ("cpu_moe: false\nn_cpu_moe: 3", {"cpu_moe_layers": 3}),
        ("options: [cpu_moe]", {"cpu_moe_layers": -1}),
        ("options: [cpu_moe:enabled]", {"cpu_moe_layers": -1}),
        ("options: [cpu_moe:false, n_cpu_moe:0]", {}),
        ("options: [cpu_moe:true]\ncpu_moe: false", {}),
        ("options: [n_cpu_moe:1, n_cpu_moe:20]", {"cpu_moe_layers": 20}),
        (r"override_tensor: blk\.\d{1,2}\.ffn_.*_exps=cpu, attn(?=_q)=CUDA0,", BOTH),
        (r"override_tensor: ['blk\.\d{1,2}\.ffn_.*_exps=CPU', 'attn(?=_q)=CUDA0']", BOTH),
        (
            r"options: ['override_tensor:blk\.\d{1,2}\.ffn_.*_exps=CPU',"
            " 'tensor_buft_overrides:attn(?=_q)=CUDA0']",
            BOTH,
        ),
    ],
)
def test_placement_reaches_the_worker(tmp_path, text, placement):
    assert request_for(tmp_path, text).placement == pb.Placement(**placement)


def test_the_yaml_refuses_the_half_precision_of_the_flag(tmp_path):
    placement = request_for(tmp_path, "f16: false", f16=True).placement
    assert placement == pb.Placement(full_precision=True)


@pytest.mark.parametrize(
    ("text", "checkpoint_bytes"),
    [
        ("", None),
        ("cache_ram: 0", 0),
        ("cache_ram: 8192", 8 * 2**30),
        ("cache_ram: -1", NO_LIMIT),
        ("options: [cache_ram:-1]", NO_LIMIT),
        ("options: [cache_ram:2]", 2 * 2**20),
        ("options: [cache_ram:2]\ncache_ram: 0", 0),
    ],
)
def test_cache_ram_is_in_mebibytes(tmp_path, text, checkpoint_bytes):
    assert request_for(tmp_path, text).batching == pb.Batching(checkpoint_bytes=checkpoint_bytes)
