"""Run as a program, this holds a model in plain llama.cpp, with none of Podium's choices.

It prints what it found as a line of JSON. A line on its input makes it free the model, and print
another line.
"""

import ctypes
import json
import sys

import llama_cpp as llama
import numpy as np

PROMPT = list(b"It rained all day, and so it went on. " * 4)


def decode(context, tokens):
    batch = (llama.llama_token * len(tokens))(*tokens)
    assert llama.llama_decode(context, llama.llama_batch_get_one(batch, len(tokens))) == 0
    return int(np.ctypeslib.as_array(llama.llama_get_logits_ith(context, -1), (256,)).argmax())


def greedy(context, first):
    tokens = [first]
    while len(tokens) < 16:
        tokens.append(decode(context, tokens[-1:]))
    return bytes(tokens).decode()


def reply_then_restore_and_reply(context):
    first = decode(context, PROMPT)
    size = llama.llama_state_seq_get_size(context, 0)
    state = (ctypes.c_uint8 * size)()
    assert llama.llama_state_seq_get_data(context, state, size, 0) == size
    reply = greedy(context, first)
    llama.llama_memory_clear(llama.llama_get_memory(context), True)
    assert llama.llama_state_seq_set_data(context, state, size, 0) == size
    return [reply, greedy(context, first)]


def main(path, gpu_layers=-1, tensor_split=(), on_cpu=None, no_alloc=False):
    llama.llama_backend_init()
    params = llama.llama_model_default_params()
    params.n_gpu_layers, params.no_alloc = gpu_layers, no_alloc
    if no_alloc:
        params.load_mode = llama.LLAMA_LOAD_MODE_NONE
    if tensor_split:
        params.tensor_split = (ctypes.c_float * llama.llama_max_devices())(*tensor_split)
    if on_cpu:
        cpu = ctypes.CFUNCTYPE(ctypes.c_void_p)(
            ("ggml_backend_cpu_buffer_type", llama.llama_cpp._lib)
        )
        overrides = (ctypes.c_char_p * 4)(on_cpu.encode(), cpu())
        params.tensor_buft_overrides = ctypes.addressof(overrides)
    model = llama.llama_model_load_from_file(path.encode(), params)
    settings = llama.llama_context_default_params()
    settings.n_ctx, settings.n_threads, settings.n_threads_batch = 512, 1, 1
    context = model and llama.llama_init_from_model(model, settings)

    found = {"offloads": llama.llama_supports_gpu_offload(), "loaded": bool(context)}
    if context and not no_alloc:
        found["replies"] = reply_then_restore_and_reply(context)
    print(json.dumps(found), flush=True)
    if sys.stdin.readline():
        llama.llama_free(context)
        llama.llama_model_free(model)
        print("freed", flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
