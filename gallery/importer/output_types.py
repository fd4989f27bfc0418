"""The number formats that an import can write, by llama.cpp's names."""

FLOAT_TYPES = ("f32", "f16")
QUANTISED_TYPES = ("q8_0", "q6_k", "q5_k_m", "q5_0", "q4_k_m", "q4_0")
OUTPUT_TYPES = FLOAT_TYPES + QUANTISED_TYPES
USUAL_TYPE = "q8_0"
# A GPTQ checkpoint's own numbers, as far as llama.cpp can hold them. For any other, the usual type.
AUTO = "auto"
