# The built-in gallery, in the shape of a LocalAI index.
# `podium_import` is our own key: the model is made here from a hub repository's safetensors.
# Files and checksums are those of LocalAI's gallery, but for gpt-oss, which was renamed since.
# docs/reference/built-in-models.md says where the revisions come from. Each `size` is approximate.
# No entry sets context_size, so each model gets as much of its trained length as fits.

# Chat

- name: smollm2-360m
  description: SmolLM2 360M Instruct, a small English chat model that is quick on any CPU.
  license: apache-2.0
  urls:
    - https://huggingface.co/HuggingFaceTB/SmolLM2-360M-Instruct
  tags: [llm, chat]
  overrides: &smollm2
    # The sampling of the publisher's model card.
    parameters:
      temperature: 0.2
      top_p: 0.9
  podium_import:
    repository: HuggingFaceTB/SmolLM2-360M-Instruct
    revision: a10cc1512eabd3dde888204e902eca88bddb4951
    type: q8_0
    size_bytes: 386404832

- name: smollm2-1.7b
  description: SmolLM2 1.7B Instruct, the largest of its family, in the 4 bits that most people run.
  license: apache-2.0
  urls:
    - https://huggingface.co/HuggingFaceTB/SmolLM2-1.7B-Instruct
  tags: [llm, chat]
  overrides: *smollm2
  podium_import:
    repository: HuggingFaceTB/SmolLM2-1.7B-Instruct
    revision: 31b70e2e869a7173562077fd711b654946d38674
    type: q4_k_m
    size_bytes: 1055609344

- name: smollm2-135m
  description: SmolLM2 135M Instruct, the smallest of its family. Good for tests, often wrong.
  license: apache-2.0
  urls:
    - https://huggingface.co/HuggingFaceTB/SmolLM2-135M-Instruct
  tags: [llm, chat]
  overrides: *smollm2
  podium_import:
    repository: HuggingFaceTB/SmolLM2-135M-Instruct
    revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
    type: q8_0
    size_bytes: 144810912

- name: smolvlm-256m
  description: SmolVLM 256M Instruct, a tiny model that describes pictures and reads text in them.
  license: apache-2.0
  urls:
    - https://huggingface.co/HuggingFaceTB/SmolVLM-256M-Instruct
  tags: [llm, chat, vision]
  overrides:
    # At its full size a picture is up to 17 tiles of 64 tokens, and a CPU takes seconds over each.
    image_max_tokens: 192
    parameters:
      temperature: 0  # as in the publisher's model card
  podium_import:
    repository: HuggingFaceTB/SmolVLM-256M-Instruct
    revision: d039ab0d4b9311b617e8ffec1d06c8464364aeb3
    type: q8_0
    size_bytes: 365083680

- name: qwen3-0.6b
  description: Qwen3 0.6B, the smallest here that reasons and calls tools. Multilingual.
  license: apache-2.0
  urls:
    - https://huggingface.co/Qwen/Qwen3-0.6B
  tags: [llm, chat, tools, reasoning]
  size: 484MB
  overrides:
    parameters:
      model: Qwen3-0.6B.Q4_K_M.gguf
      temperature: 0.6
      top_p: 0.95
      top_k: 20
  files:
    - filename: Qwen3-0.6B.Q4_K_M.gguf
      sha256: dc4503da5d7cc7254055a86cd90e1a8c9d16c6ac71eb3a32b34bf48a1f4e0999
      uri: huggingface://MaziyarPanahi/Qwen3-0.6B-GGUF/Qwen3-0.6B.Q4_K_M.gguf

- name: qwen3-1.7b
  description: Qwen3 1.7B, a reasoning model for a laptop without a GPU.
  license: apache-2.0
  urls:
    - https://huggingface.co/Qwen/Qwen3-1.7B
  tags: [llm, chat, tools, reasoning]
  size: 1.3GB
  overrides:
    parameters:
      model: Qwen3-1.7B.Q4_K_M.gguf
      temperature: 0.6
      top_p: 0.95
      top_k: 20
  files:
    - filename: Qwen3-1.7B.Q4_K_M.gguf
      sha256: ea2aa5f1cce3c8df81ae5fd292a6ed265b8393cc89534dc21fc5327cc974116a
      uri: huggingface://MaziyarPanahi/Qwen3-1.7B-GGUF/Qwen3-1.7B.Q4_K_M.gguf

- name: smollm3-3b
  description: SmolLM3 3B, a reasoning model whose training data and recipe are public.
  license: apache-2.0
  urls:
    - https://huggingface.co/HuggingFaceTB/SmolLM3-3B
  tags: [llm, chat, tools, reasoning]
  size: 1.9GB
  overrides:
    parameters:
      model: HuggingFaceTB_SmolLM3-3B-Q4_K_M.gguf
      temperature: 0.6
      top_p: 0.95
  files:
    - filename: HuggingFaceTB_SmolLM3-3B-Q4_K_M.gguf
      sha256: 519732558d5fa7420ab058e1b776dcfe73da78013c2fe59c7ca43c325ef89132
      uri: huggingface://bartowski/HuggingFaceTB_SmolLM3-3B-GGUF@86b3536ed1ca0dcb4716745642db4e6804bf3d32/HuggingFaceTB_SmolLM3-3B-Q4_K_M.gguf

- name: qwen3-4b
  description: Qwen3 4B, a general assistant that reasons, for a machine with 8 GB.
  license: apache-2.0
  urls:
    - https://huggingface.co/Qwen/Qwen3-4B
  tags: [llm, chat, tools, reasoning]
  size: 2.5GB
  overrides:
    parameters:
      model: Qwen3-4B.Q4_K_M.gguf
      temperature: 0.6
      top_p: 0.95
      top_k: 20
  files:
    - filename: Qwen3-4B.Q4_K_M.gguf
      sha256: a37931937683a723ae737a0c6fc67dab7782fd8a1b9dea2ca445b7a1dbd5ca3a
      uri: huggingface://MaziyarPanahi/Qwen3-4B-GGUF/Qwen3-4B.Q4_K_M.gguf

- name: qwen3-4b-instruct
  description: Qwen3 4B Instruct 2507 at 8 bits. It answers at once, without reasoning first.
  license: apache-2.0
  urls:
    - https://huggingface.co/Qwen/Qwen3-4B-Instruct-2507
  tags: [llm, chat, tools]
  size: 4.3GB
  overrides:
    parameters:
      model: Qwen_Qwen3-4B-Instruct-2507-Q8_0.gguf
      temperature: 0.7
      top_p: 0.8
      top_k: 20
  files:
    - filename: Qwen_Qwen3-4B-Instruct-2507-Q8_0.gguf
      sha256: 260b5b5b6ad73e44df81a43ea1f5c11c37007b6bac18eb3cd2016e8667c19662
      uri: huggingface://bartowski/Qwen_Qwen3-4B-Instruct-2507-GGUF@ae44f08e1392f39c0e474af10c3ff8355c8b6688/Qwen_Qwen3-4B-Instruct-2507-Q8_0.gguf

- name: qwen3-8b
  description: Qwen3 8B, a general assistant that reasons, for a machine with 16 GB.
  license: apache-2.0
  urls:
    - https://huggingface.co/Qwen/Qwen3-8B
  tags: [llm, chat, tools, reasoning]
  size: 5GB
  overrides:
    parameters:
      model: Qwen3-8B.Q4_K_M.gguf
      temperature: 0.6
      top_p: 0.95
      top_k: 20
  files:
    - filename: Qwen3-8B.Q4_K_M.gguf
      sha256: 376902d50612ecfc5bd8b268f376c04d10ad7e480f99a1483b833f04344a549e
      uri: huggingface://MaziyarPanahi/Qwen3-8B-GGUF/Qwen3-8B.Q4_K_M.gguf

- name: gpt-oss-20b
  description: OpenAI's gpt-oss 20B, a mixture of experts for reasoning and tools.
  license: apache-2.0
  urls:
    - https://huggingface.co/openai/gpt-oss-20b
  tags: [llm, chat, tools, reasoning]
  size: 12.1GB
  overrides:
    parameters:
      model: gpt-oss-20b-MXFP4.gguf
  files:
    - filename: gpt-oss-20b-MXFP4.gguf
      sha256: 27cd6c432c7672cb812a92f611cf3ba7bbc35928262bb1e1253ff4ee6ae35901
      uri: huggingface://ggml-org/gpt-oss-20b-GGUF@ef9b12f2ff56c69cf32153a02784e7a3c88bf524/gpt-oss-20b-MXFP4.gguf

- name: mistral-small-24b
  description: Mistral Small 3.2, a dense multilingual assistant that wants a GPU. Text only.
  license: apache-2.0
  urls:
    - https://huggingface.co/mistralai/Mistral-Small-3.2-24B-Instruct-2506
  tags: [llm, chat, tools]
  size: 14.3GB
  overrides:
    parameters:
      model: mistralai_Mistral-Small-3.2-24B-Instruct-2506-Q4_K_M.gguf
      temperature: 0.15
  files:
    - filename: mistralai_Mistral-Small-3.2-24B-Instruct-2506-Q4_K_M.gguf
      sha256: 80f5bda68f156f12650ca03a0a2dbfae06a215ac41caa773b8631a479f82415e
      uri: huggingface://bartowski/mistralai_Mistral-Small-3.2-24B-Instruct-2506-GGUF@b3592d09be469bedab6be51f577824b3b6b76ba1/mistralai_Mistral-Small-3.2-24B-Instruct-2506-Q4_K_M.gguf

- name: qwen3-30b-a3b
  description: Qwen3 30B, which uses 3B of its weights for each token and so suits a CPU.
  license: apache-2.0
  urls:
    - https://huggingface.co/Qwen/Qwen3-30B-A3B
  tags: [llm, chat, tools, reasoning]
  size: 18.6GB
  overrides:
    parameters:
      model: Qwen_Qwen3-30B-A3B-Q4_K_M.gguf
      temperature: 0.6
      top_p: 0.95
      top_k: 20
  files:
    - filename: Qwen_Qwen3-30B-A3B-Q4_K_M.gguf
      sha256: a015794bfb1d69cb03dbb86b185fb2b9b339f757df5f8f9dd9ebdab8f6ed5d32
      uri: huggingface://bartowski/Qwen_Qwen3-30B-A3B-GGUF@46f17e079cba70b04390bef39b57d2783e9fd015/Qwen_Qwen3-30B-A3B-Q4_K_M.gguf

- name: qwen3.5-0.8b
  description: Qwen3.5 0.8B, the smallest of a hybrid family whose cache grows slowly. Text only.
  license: apache-2.0
  urls:
    - https://huggingface.co/bartowski/Qwen_Qwen3.5-0.8B-GGUF
  tags: [llm, chat, tools, reasoning]
  size: 580MB
  overrides:
    parameters:
      model: Qwen_Qwen3.5-0.8B-Q4_K_M.gguf
  files:
    - filename: Qwen_Qwen3.5-0.8B-Q4_K_M.gguf
      sha256: fb044e93939a70469c905781334f5de1e6c8b608ced6cbc8c9249bd4127d9526
      uri: huggingface://bartowski/Qwen_Qwen3.5-0.8B-GGUF@f36b1ea49a332ede8fe5f389bbf5b3575ef71f48/Qwen_Qwen3.5-0.8B-Q4_K_M.gguf

- name: qwen3.5-2b
  description: Qwen3.5 2B, a hybrid model for a laptop without a GPU. Text only.
  license: apache-2.0
  urls:
    - https://huggingface.co/bartowski/Qwen_Qwen3.5-2B-GGUF
  tags: [llm, chat, tools, reasoning]
  size: 1.4GB
  overrides:
    parameters:
      model: Qwen_Qwen3.5-2B-Q4_K_M.gguf
  files:
    - filename: Qwen_Qwen3.5-2B-Q4_K_M.gguf
      sha256: 57a1085840f497d764a7fc5d346922dbde961efb54cc792ea81d694fd846a1d8
      uri: huggingface://bartowski/Qwen_Qwen3.5-2B-GGUF@7d26695454df6de5fbcce2e58681e62dae06ce43/Qwen_Qwen3.5-2B-Q4_K_M.gguf

- name: qwen3.5-4b
  description: Qwen3.5 4B, a hybrid model that reasons, for a machine with 8 GB. Text only.
  license: apache-2.0
  urls:
    - https://huggingface.co/bartowski/Qwen_Qwen3.5-4B-GGUF
  tags: [llm, chat, tools, reasoning]
  size: 3GB
  overrides:
    parameters:
      model: Qwen_Qwen3.5-4B-Q4_K_M.gguf
  files:
    - filename: Qwen_Qwen3.5-4B-Q4_K_M.gguf
      sha256: 13c16f426047e2de38cd075bdade4a7bcbc8c774384876f677740cda65f8a983
      uri: huggingface://bartowski/Qwen_Qwen3.5-4B-GGUF@4168f45a16a1290d65a4ec0fa312ae917a4c15d6/Qwen_Qwen3.5-4B-Q4_K_M.gguf

- name: qwen3.5-9b
  description: Qwen3.5 9B, a hybrid model that reasons, for a machine with 16 GB. Text only.
  license: apache-2.0
  urls:
    - https://huggingface.co/unsloth/Qwen3.5-9B-GGUF
  tags: [llm, chat, tools, reasoning]
  size: 5.7GB
  overrides:
    parameters:
      model: Qwen3.5-9B-Q4_K_M.gguf
  files:
    - filename: Qwen3.5-9B-Q4_K_M.gguf
      sha256: 03b74727a860a56338e042c4420bb3f04b2fec5734175f4cb9fa853daf52b7e8
      uri: huggingface://unsloth/Qwen3.5-9B-GGUF@3885219b6810b007914f3a7950a8d1b469d598a5/Qwen3.5-9B-Q4_K_M.gguf

- name: qwen3.5-27b
  description: Qwen3.5 27B, a dense hybrid model that wants a GPU. Text only.
  license: apache-2.0
  urls:
    - https://huggingface.co/unsloth/Qwen3.5-27B-GGUF
  tags: [llm, chat, tools, reasoning]
  size: 16.7GB
  overrides:
    parameters:
      model: Qwen3.5-27B-Q4_K_M.gguf
  files:
    - filename: Qwen3.5-27B-Q4_K_M.gguf
      sha256: 84b5f7f112156d63836a01a69dc3f11a6ba63b10a23b8ca7a7efaf52d5a2d806
      uri: huggingface://unsloth/Qwen3.5-27B-GGUF@3221f178a6b842d04f1fb42f1c413534adcc0a6a/Qwen3.5-27B-Q4_K_M.gguf

- name: qwen3.5-35b-a3b
  description: Qwen3.5 35B, which uses 3B of its weights for each token and so suits a CPU. Text only.
  license: apache-2.0
  urls:
    - https://huggingface.co/bartowski/Qwen_Qwen3.5-35B-A3B-GGUF
  tags: [llm, chat, tools, reasoning]
  size: 22.3GB
  overrides:
    parameters:
      model: Qwen_Qwen3.5-35B-A3B-Q4_K_M.gguf
  files:
    - filename: Qwen_Qwen3.5-35B-A3B-Q4_K_M.gguf
      sha256: 2f2df1e8b2e92b642c1850ea1734b341cc8ca5098c42cc0a8b8c436a8d4751ab
      uri: huggingface://bartowski/Qwen_Qwen3.5-35B-A3B-GGUF@3d2a22d4eb631b9c8fd2be94599dc2fd84b4a595/Qwen_Qwen3.5-35B-A3B-Q4_K_M.gguf

- name: gemma-4-e2b
  description: Gemma 4 E2B, the smallest of Google's family, trained for 4 bits. Text only.
  license: apache-2.0
  urls:
    - https://huggingface.co/google/gemma-4-E2B-it-qat-q4_0-gguf
  tags: [llm, chat, tools, reasoning]
  size: 3.3GB
  overrides:
    parameters:
      model: gemma-4-E2B_q4_0-it.gguf
      temperature: 1.0
      top_p: 0.95
      top_k: 64
  files:
    - filename: gemma-4-E2B_q4_0-it.gguf
      sha256: fa401b55b07ee70a54c6dae3903c783a6e65064312529ea57175cb5f8dec6634
      uri: huggingface://google/gemma-4-E2B-it-qat-q4_0-gguf@675cff42a74c774d6cb76f76d8eacb49b48c9b93/gemma-4-E2B_q4_0-it.gguf

- name: gemma-4-e4b
  description: Gemma 4 E4B, trained for 4 bits, for a laptop. Text only.
  license: apache-2.0
  urls:
    - https://huggingface.co/google/gemma-4-E4B-it-qat-q4_0-gguf
  tags: [llm, chat, tools, reasoning]
  size: 5.2GB
  overrides:
    parameters:
      model: gemma-4-E4B_q4_0-it.gguf
      temperature: 1.0
      top_p: 0.95
      top_k: 64
  files:
    - filename: gemma-4-E4B_q4_0-it.gguf
      sha256: 676c35070db6dbe52f93e9c864ee0fba4eddea94b9c875d9cb10daff453fbaee
      uri: huggingface://google/gemma-4-E4B-it-qat-q4_0-gguf@4b4a2c1d584be7264f87aac328a1bc739ce81b6c/gemma-4-E4B_q4_0-it.gguf

- name: gemma-4-12b
  description: Gemma 4 12B, trained for 4 bits, for a machine with 16 GB. Text only.
  license: apache-2.0
  urls:
    - https://huggingface.co/google/gemma-4-12B-it-qat-q4_0-gguf
  tags: [llm, chat, tools, reasoning]
  size: 7GB
  overrides:
    parameters:
      model: gemma-4-12b-it-qat-q4_0.gguf
      temperature: 1.0
      top_p: 0.95
      top_k: 64
  files:
    - filename: gemma-4-12b-it-qat-q4_0.gguf
      sha256: 93567e57a8fe10b23569b9d9ec38cd005deedf71e29477c421a4b83f418a538b
      uri: huggingface://google/gemma-4-12B-it-qat-q4_0-gguf@29d097773436b69ff9feafd636ab4cf873786537/gemma-4-12b-it-qat-q4_0.gguf

- name: gemma-4-26b-a4b
  description: Gemma 4 26B, a mixture of experts that uses 4B of its weights for each token. Text only.
  license: apache-2.0
  urls:
    - https://huggingface.co/google/gemma-4-26B-A4B-it-qat-q4_0-gguf
  tags: [llm, chat, tools, reasoning]
  size: 14.4GB
  overrides:
    parameters:
      model: gemma-4-26B_q4_0-it.gguf
      temperature: 1.0
      top_p: 0.95
      top_k: 64
  files:
    - filename: gemma-4-26B_q4_0-it.gguf
      sha256: 3eca3b8f6d7baf218a7dd6bba5fb59a56ee25fe2d567b6f5f589b4f697eca51d
      uri: huggingface://google/gemma-4-26B-A4B-it-qat-q4_0-gguf@d1c082be9cf3c8a514acf63b8761f4b41935842e/gemma-4-26B_q4_0-it.gguf

- name: gemma-4-31b
  description: Gemma 4 31B, the largest of its family, dense and trained for 4 bits. Text only.
  license: apache-2.0
  urls:
    - https://huggingface.co/google/gemma-4-31B-it-qat-q4_0-gguf
  tags: [llm, chat, tools, reasoning]
  size: 17.7GB
  overrides:
    parameters:
      model: gemma-4-31B_q4_0-it.gguf
      temperature: 1.0
      top_p: 0.95
      top_k: 64
  files:
    - filename: gemma-4-31B_q4_0-it.gguf
      sha256: 179cfb99212709597eae5929112cfca677e1bbf566178b479ae1da0c4772874b
      uri: huggingface://google/gemma-4-31B-it-qat-q4_0-gguf@59dde24573e7e61570dba08b18a2e1fe246955ed/gemma-4-31B_q4_0-it.gguf

# Code

- name: devstral-small
  description: Devstral Small 1.1, a dense 24B model for coding agents.
  license: apache-2.0
  urls:
    - https://huggingface.co/mistralai/Devstral-Small-2507
  tags: [llm, chat, tools, code]
  size: 14.3GB
  overrides:
    parameters:
      model: mistralai_Devstral-Small-2507-Q4_K_M.gguf
      temperature: 0.15
  files:
    - filename: mistralai_Devstral-Small-2507-Q4_K_M.gguf
      sha256: 6d597aa03c2a02bad861d15f282ae530d3b276b52255f37ba200d3c0de7d3aed
      uri: huggingface://bartowski/mistralai_Devstral-Small-2507-GGUF/mistralai_Devstral-Small-2507-Q4_K_M.gguf

- name: qwen3-coder-30b
  description: Qwen3 Coder 30B, a mixture of experts for writing code and driving tools.
  license: apache-2.0
  urls:
    - https://huggingface.co/Qwen/Qwen3-Coder-30B-A3B-Instruct
  tags: [llm, chat, tools, code]
  size: 18.6GB
  overrides:
    parameters:
      model: Qwen3-Coder-30B-A3B-Instruct-Q4_K_M.gguf
      temperature: 0.7
      top_p: 0.8
      top_k: 20
  files:
    - filename: Qwen3-Coder-30B-A3B-Instruct-Q4_K_M.gguf
      sha256: fadc3e5f8d42bf7e894a785b05082e47daee4df26680389817e2093056f088ad
      uri: huggingface://unsloth/Qwen3-Coder-30B-A3B-Instruct-GGUF@b17cb02dd882d5b6ab62fc777ad2995f19668350/Qwen3-Coder-30B-A3B-Instruct-Q4_K_M.gguf

# Embeddings and reranking

- name: all-minilm
  description: all-MiniLM-L6-v2, quick English sentence embeddings of 384 dimensions.
  license: apache-2.0
  urls:
    - https://huggingface.co/sentence-transformers/all-MiniLM-L6-v2
  tags: [embeddings]
  size: 46MB
  overrides:
    embeddings: true
  podium_import:
    repository: sentence-transformers/all-MiniLM-L6-v2
    revision: 1110a243fdf4706b3f48f1d95db1a4f5529b4d41
    type: f16

- name: granite-embedding-107m
  description: IBM's Granite embeddings of 384 dimensions, for search in a dozen languages.
  license: apache-2.0
  urls:
    - https://huggingface.co/ibm-granite/granite-embedding-107m-multilingual
  tags: [embeddings]
  size: 220MB
  overrides:
    embeddings: true
    parameters:
      model: granite-embedding-107m-multilingual-f16.gguf
  files:
    - filename: granite-embedding-107m-multilingual-f16.gguf
      sha256: 3fc99928632fcecad589c401ec33bbba86b51c457e9813e3a1cb801ff4106e21
      uri: huggingface://bartowski/granite-embedding-107m-multilingual-GGUF/granite-embedding-107m-multilingual-f16.gguf

- name: qwen3-embedding-0.6b
  description: Qwen3 Embedding 0.6B, 1,024 dimensions for long texts, code and many languages.
  license: apache-2.0
  urls:
    - https://huggingface.co/Qwen/Qwen3-Embedding-0.6B
  tags: [embeddings]
  size: 640MB
  overrides:
    embeddings: true
    parameters:
      model: Qwen3-Embedding-0.6B-Q8_0.gguf
  files:
    - filename: Qwen3-Embedding-0.6B-Q8_0.gguf
      sha256: 06507c7b42688469c4e7298b0a1e16deff06caf291cf0a5b278c308249c3e439
      uri: huggingface://Qwen/Qwen3-Embedding-0.6B-GGUF@370f27d7550e0def9b39c1f16d3fbaa13aa67728/Qwen3-Embedding-0.6B-Q8_0.gguf

- name: ms-marco-minilm
  description: A small English cross-encoder that orders passages by how well they answer a query.
  license: apache-2.0
  urls:
    - https://huggingface.co/cross-encoder/ms-marco-MiniLM-L6-v2
  tags: [rerank]
  size: 92MB
  overrides:
    backend: transformers
    reranking: true
    artifacts:
      - target: model
        source:
          type: huggingface
          repo: cross-encoder/ms-marco-MiniLM-L6-v2
          revision: 233902d25c440f23af6f7d6e94d2946bac0bee0a
          allow_patterns: [config.json, model.safetensors, "*token*.json", vocab.txt]

# Speech

- name: whisper-tiny
  description: Whisper tiny, the quickest and roughest multilingual transcription.
  license: apache-2.0
  urls:
    - https://huggingface.co/openai/whisper-tiny
  tags: [speech, transcription]
  size: 78MB
  overrides:
    backend: whisper
  podium_import:
    repository: openai/whisper-tiny
    revision: 169d4a4341b33bc18d8881c4b69c2e104e1cc0af
    type: f16
    output: ggml-whisper-tiny.bin

- name: whisper-base
  description: Whisper base, multilingual transcription of clear speech on any CPU.
  license: mit
  urls:
    - https://huggingface.co/ggerganov/whisper.cpp
  tags: [speech, transcription]
  size: 148MB
  overrides:
    backend: whisper
    parameters:
      model: ggml-base.bin
  files:
    - filename: ggml-base.bin
      sha256: 60ed5bc3dd14eea856493d334349b405782ddcaf0028d4b5df4088345fba2efe
      uri: huggingface://ggerganov/whisper.cpp@5359861c739e955e79d9a303bcbc70fb988958b1/ggml-base.bin

- name: whisper-large-turbo
  description: Whisper large-v3 turbo at 5 bits, for when accuracy matters more than speed.
  license: mit
  urls:
    - https://huggingface.co/ggerganov/whisper.cpp
  tags: [speech, transcription]
  size: 574MB
  overrides:
    backend: whisper
    parameters:
      model: ggml-large-v3-turbo-q5_0.bin
  files:
    - filename: ggml-large-v3-turbo-q5_0.bin
      sha256: 394221709cd5ad1f40c46e6031ca61bce88931e6e088c188294c6d5a55ffa7e2
      uri: huggingface://ggerganov/whisper.cpp@5359861c739e955e79d9a303bcbc70fb988958b1/ggml-large-v3-turbo-q5_0.bin

- name: piper-ljspeech
  description: A Piper voice, an American woman, trained on public-domain recordings.
  license: mit
  urls:
    - https://huggingface.co/rhasspy/piper-voices
  tags: [speech, tts]
  size: 64MB
  overrides:
    backend: piper
    parameters:
      model: en_US-ljspeech-medium.onnx
  files:
    - filename: en_US-ljspeech-medium.onnx
      sha256: 6f52a751e2349abe7a76735eb09dc1875298c77ea2342ffd2fef79ff81b87f22
      uri: https://huggingface.co/rhasspy/piper-voices/resolve/787e2bde51f316fdd6727dbe37b765f37c766413/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx
    - filename: en_US-ljspeech-medium.onnx.json
      sha256: 141d612cc0a95ed7efc1ca936b845c2364967f2e9217c5dbfcf69fc4d6c65860
      uri: https://huggingface.co/rhasspy/piper-voices/resolve/787e2bde51f316fdd6727dbe37b765f37c766413/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx.json
