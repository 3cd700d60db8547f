"""The tiny models. Each config.json is spelt as the family's published ones are.

Windows are short, caps low and epsilons large, so that each setting shows in the output.
"""

from dataclasses import dataclass, field

from fixture import Json
from vocabularies import SIZE


@dataclass
class Recipe:
    vocabulary: str
    config: Json
    # Changes to the text model's settings. Each must move the output.
    ablations: list[Json]
    # The centre and spread of the tensors that a pattern finds, where the usual ones do not suit.
    draws: dict[str, tuple[float, float]] = field(default_factory=dict)
    # Tensors that published checkpoints have and transformers ignores: their names and shapes.
    unused: dict[str, str] = field(default_factory=dict)
    # The files that sentence-transformers adds.
    modules: Json = field(default_factory=dict)


def model(architecture: str, model_type: str, **settings: object) -> Json:
    return {"architectures": [architecture], **text(model_type, **settings)}


def text(model_type: str, **settings: object) -> Json:
    """A setting of `...` is left out."""
    usual = {
        "model_type": model_type,
        "torch_dtype": "bfloat16",
        "vocab_size": SIZE,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 512,
        "rms_norm_eps": 0.05,
        "rope_theta": 500.0,
        "tie_word_embeddings": False,
        "bos_token_id": SIZE - 4,
        "eos_token_id": SIZE - 3,
        "pad_token_id": None,
    }
    return {key: value for key, value in (usual | settings).items() if value is not ...}


def wrapper(architecture: str, model_type: str, inner: Json, vision: Json) -> Json:
    return {
        "architectures": [architecture],
        "model_type": model_type,
        "torch_dtype": "bfloat16",
        "tie_word_embeddings": inner["tie_word_embeddings"],
        "text_config": inner,
        "vision_config": {"hidden_size": 8, "intermediate_size": 8, "patch_size": 2, **vision},
    }


def sentence_modules(pooling: str, *dense: tuple[int, int]) -> Json:
    kinds = ["Transformer", "Pooling", *["Dense"] * len(dense), "Normalize"]
    modes = ["cls_token", "mean_tokens", "max_tokens", "lasttoken"]
    files: Json = {
        "modules.json": [
            {
                "idx": index,
                "name": str(index),
                "path": f"{index}_{kind}" if index else "",
                "type": f"sentence_transformers.models.{kind}",
            }
            for index, kind in enumerate(kinds)
        ],
        "1_Pooling/config.json": {"word_embedding_dimension": 64}
        | {f"pooling_mode_{mode}": mode == pooling for mode in modes},
    }
    for index, (inputs, outputs) in enumerate(dense, start=2):
        files[f"{index}_Dense/config.json"] = {
            "in_features": inputs,
            "out_features": outputs,
            "bias": False,
            "activation_function": "torch.nn.modules.linear.Identity",
        }
    return files


def long_rope(pairs: int) -> Json:
    return {
        "type": "longrope",
        "short_factor": [1 + index / 8 for index in range(pairs)],
        "long_factor": [1.5 + index for index in range(pairs)],
    }


def deepseek_yarn(mscale: float) -> Json:
    lengths = {"factor": 8, "original_max_position_embeddings": 64}
    betas = {"beta_fast": 32, "beta_slow": 1}
    return {"type": "yarn", **lengths, **betas, "mscale": mscale, "mscale_all_dim": mscale}


THETA = {"rope_theta": 10000.0}
EPSILON = {"rms_norm_eps": 1e-6}
UNSCALED = {"rope_scaling": None}
WIDER = {"sliding_window": 26}
SHARP_QUERIES = {"q_norm": (2.0, 1.0)}
# Damps each layer of a deep model, where rounding would otherwise grow as it passes through.
DEEP = {r"(o|down)_proj": (0.0, 0.08)}
PIECES = {"bos_token_id": 1, "eos_token_id": 2}
TOWER = {"num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 4}
SLIDING, FULL = "sliding_attention", "full_attention"

GEMMA = {
    "bos_token_id": 2,
    "eos_token_id": 1,
    "pad_token_id": 0,
    "head_dim": 32,
    "hidden_activation": "gelu_pytorch_tanh",
    "query_pre_attn_scalar": 32,
    "sliding_window": 24,
    "tie_word_embeddings": True,
}
GEMMA_DRAWS = {"embed_tokens": (0.0, 0.25), r"post_\w+_layernorm": (-0.5, 0.3)}
GEMMA3 = GEMMA | {"rope_theta": 2000.0, "rope_local_base_freq": 100.0, "intermediate_size": 64}
GEMMA4 = GEMMA | {
    "query_pre_attn_scalar": ...,
    "rope_theta": ...,
    "global_head_dim": 64,
    "final_logit_softcapping": 3.0,
    "rope_parameters": {
        FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 2000.0},
        SLIDING: {"rope_type": "default", "rope_theta": 100.0},
    },
}
GEMMA4_DRAWS = {
    "embed_tokens": (0.0, 0.25),
    "q_norm": (0.25, 0.125),
    r"post_\w+norm": (0.5, 0.3),
    "layer_scalar": (0.8, 0.2),
}
GEMMA4_TOWER = TOWER | {"num_key_value_heads": 1, "head_dim": 8, "position_embedding_size": 4}
MISTRAL3_ROPE = deepseek_yarn(1.0) | {
    "rope_type": "yarn",
    "rope_theta": 500.0,
    "factor": 8.0,
    "llama_4_scaling_beta": 0.5,
}
QWEN35_ROPE = {
    "rope_type": "default",
    "rope_theta": 500.0,
    "partial_rotary_factor": 0.25,
    "mrope_interleaved": True,
    "mrope_section": [3, 3, 2],
}
# transformers gives the latent norms an epsilon of 1e-6, whatever the model's is.
DEEPSEEK = EPSILON | {
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 16,
    "moe_intermediate_size": 32,
    "moe_layer_freq": 1,
}
BERT = {
    "torch_dtype": "float32",
    "hidden_act": "gelu",
    "layer_norm_eps": 0.2,
    "position_embedding_type": "absolute",
} | dict.fromkeys(["num_key_value_heads", "rms_norm_eps", "rope_theta", "tie_word_embeddings"], ...)

RECIPES = {
    "llama": Recipe("llama", model("LlamaForCausalLM", "llama", **PIECES), [THETA, EPSILON]),
    "qwen3": Recipe(
        "qwen2",
        model("Qwen3ForCausalLM", "qwen3", head_dim=32, tie_word_embeddings=True),
        [THETA, EPSILON],
        SHARP_QUERIES,
    ),
    "qwen2": Recipe(
        "qwen2",
        # Published models name a window that they do not use.
        model("Qwen2ForCausalLM", "qwen2", sliding_window=24, use_sliding_window=False),
        [THETA, EPSILON, {"use_sliding_window": True, "max_window_layers": 0}],
    ),
    "gemma3": Recipe(
        "gemma",
        wrapper(
            "Gemma3ForConditionalGeneration",
            "gemma3",
            text(
                "gemma3_text",
                **GEMMA3,
                num_hidden_layers=7,
                rope_scaling={"rope_type": "linear", "factor": 8.0},
            ),
            TOWER | {"model_type": "siglip_vision_model", "vision_use_head": False},
        )
        | {"mm_tokens_per_image": 4},
        [THETA, EPSILON, UNSCALED, WIDER, {"rope_local_base_freq": 10000.0}],
        GEMMA_DRAWS | {"q_norm": (0.5, 0.75)},
    ),
    # The 27B scales its queries by another width, and GGUF readers know it by its depth alone.
    "gemma3-27b": Recipe(
        "gemma",
        model(
            "Gemma3ForCausalLM",
            "gemma3_text",
            **GEMMA3 | {"query_pre_attn_scalar": 16, "intermediate_size": 32},
            num_hidden_layers=62,
            hidden_size=32,
            num_attention_heads=2,
            num_key_value_heads=1,
        ),
        [{"query_pre_attn_scalar": 32}],
        GEMMA_DRAWS | {r"post_\w+_layernorm": (-0.875, 0.0625)},
    ),
    "gemma4": Recipe(
        "gemma4",
        wrapper(
            "Gemma4ForConditionalGeneration",
            "gemma4",
            text(
                "gemma4_text",
                **GEMMA4,
                intermediate_size=32,
                num_hidden_layers=6,
                layer_types=[SLIDING, FULL] * 3,
                num_kv_shared_layers=2,
                use_double_wide_mlp=True,
                hidden_size_per_layer_input=32,
                vocab_size_per_layer_input=SIZE,
            ),
            GEMMA4_TOWER,
        ),
        [EPSILON, WIDER, {"final_logit_softcapping": None}],
        GEMMA4_DRAWS,
        {
            f"model.language_model.layers.{layer}.self_attn.{name}.weight": shape
            for layer, size in [(4, 32), (5, 64)]
            for name, shape in [
                ("k_proj", f"{2 * size}x64"),
                ("v_proj", f"{2 * size}x64"),
                ("k_norm", f"{size}"),
            ]
        },
    ),
    "gemma4-experts": Recipe(
        "gemma4",
        wrapper(
            "Gemma4ForConditionalGeneration",
            "gemma4",
            text(
                "gemma4_text",
                **GEMMA4,
                layer_types=[SLIDING, FULL],
                num_kv_shared_layers=0,
                hidden_size_per_layer_input=0,
                attention_k_eq_v=True,
                num_global_key_value_heads=1,
                enable_moe_block=True,
                num_experts=8,
                top_k_experts=3,
                moe_intermediate_size=32,
            ),
            GEMMA4_TOWER,
        ),
        [EPSILON, WIDER, {"top_k_experts": 2}],
        GEMMA4_DRAWS,
    ),
    "qwen35": Recipe(
        "qwen35",
        wrapper(
            "Qwen3_5ForConditionalGeneration",
            "qwen3_5",
            text(
                "qwen3_5_text",
                **EPSILON,
                rope_theta=...,
                rope_parameters=QWEN35_ROPE,
                num_hidden_layers=4,
                head_dim=64,
                layer_types=["linear_attention", FULL] * 2,
                full_attention_interval=2,
                attn_output_gate=True,
                linear_conv_kernel_dim=4,
                linear_key_head_dim=32,
                linear_value_head_dim=32,
                # Two by three, so that reordering the heads is not its own inverse.
                linear_num_key_heads=2,
                linear_num_value_heads=6,
                mtp_num_hidden_layers=1,
            ),
            {"depth": 1, "num_heads": 1, "out_hidden_size": 64, "num_position_embeddings": 4},
        ),
        [{"rope_parameters": QWEN35_ROPE | THETA}],
        {"q_norm": (1.0, 1.0), "A_log": (-2.0, 2.0), "dt_bias": (-1.0, 1.0)},
        {
            "mtp.fc.weight": "64x128",
            "mtp.norm.weight": "64",
            "mtp.pre_fc_norm_embedding.weight": "64",
            "mtp.pre_fc_norm_hidden.weight": "64",
            "mtp.layers.0.input_layernorm.weight": "64",
            "mtp.layers.0.post_attention_layernorm.weight": "64",
            "mtp.layers.0.self_attn.q_proj.weight": "512x64",
            "mtp.layers.0.self_attn.k_proj.weight": "128x64",
            "mtp.layers.0.self_attn.v_proj.weight": "128x64",
            "mtp.layers.0.self_attn.o_proj.weight": "64x256",
            "mtp.layers.0.self_attn.q_norm.weight": "64",
            "mtp.layers.0.self_attn.k_norm.weight": "64",
            "mtp.layers.0.mlp.gate_proj.weight": "96x64",
            "mtp.layers.0.mlp.up_proj.weight": "96x64",
            "mtp.layers.0.mlp.down_proj.weight": "64x96",
        },
    ),
    "lfm2": Recipe(
        "llama3",
        model(
            "Lfm2ForCausalLM",
            "lfm2",
            num_hidden_layers=4,
            layer_types=["conv", "conv", FULL, "conv"],
            conv_L_cache=3,
            conv_bias=False,
            rms_norm_eps=...,
            norm_eps=0.05,
            tie_word_embeddings=...,
            intermediate_size=...,
            block_ff_dim=128,
            block_auto_adjust_ff_dim=True,
            block_ffn_dim_multiplier=1.0,
            block_multiple_of=32,
        ),
        [THETA, {"norm_eps": 1e-5}],
        {"q_layernorm": (2.0, 1.0), r"conv\.conv": (0.0, 0.5)},
    ),
    "smollm3": Recipe(
        "llama3",
        model(
            "SmolLM3ForCausalLM",
            "smollm3",
            num_hidden_layers=5,
            no_rope_layers=[1, 1, 1, 0, 1],
            no_rope_layer_interval=4,
            tie_word_embeddings=True,
        ),
        [THETA, EPSILON, {"no_rope_layers": [1] * 5}],
    ),
    "mistral3": Recipe(
        "tekken",
        wrapper(
            "Mistral3ForConditionalGeneration",
            "mistral3",
            text("ministral3", head_dim=32, rope_theta=..., rope_parameters=MISTRAL3_ROPE),
            TOWER | {"model_type": "pixtral", "head_dim": 8},
        ),
        [
            EPSILON,
            {"rope_parameters": MISTRAL3_ROPE | {"llama_4_scaling_beta": 0.0}},
            {"rope_parameters": MISTRAL3_ROPE | {"factor": 1.0}},
            {"rope_parameters": MISTRAL3_ROPE | {"mscale_all_dim": 0.0}},
        ],
    ),
    # The context is no longer than the original one, so the short factors apply.
    "phi3": Recipe(
        "llama",
        model(
            "Phi3ForCausalLM",
            "phi3",
            **PIECES,
            num_attention_heads=2,
            max_position_embeddings=4096,
            original_max_position_embeddings=256,
            rope_scaling=long_rope(16),
            sliding_window=262144,
        ),
        [EPSILON, UNSCALED, {"max_position_embeddings": 256}],
    ),
    "phi3-long": Recipe(
        "gpt-4o",
        model(
            "Phi3ForCausalLM",
            "phi3",
            hidden_size=128,
            partial_rotary_factor=0.75,
            original_max_position_embeddings=64,
            rope_scaling=long_rope(12),
            sliding_window=262144,
            tie_word_embeddings=True,
        ),
        [UNSCALED, {"original_max_position_embeddings": 256}],
    ),
    # The models for 4,096 tokens have a window on every layer.
    "phi3-window": Recipe(
        "llama",
        model("Phi3ForCausalLM", "phi3", **PIECES, sliding_window=24),
        [THETA, WIDER],
    ),
    "gemma2": Recipe(
        "gemma",
        model(
            "Gemma2ForCausalLM",
            "gemma2",
            **GEMMA | THETA,
            num_hidden_layers=3,
            attn_logit_softcapping=3.0,
            final_logit_softcapping=2.0,
        ),
        [EPSILON, WIDER, {"attn_logit_softcapping": None}, {"final_logit_softcapping": None}],
        GEMMA_DRAWS,
    ),
    "mixtral": Recipe(
        "llama",
        model(
            "MixtralForCausalLM",
            "mixtral",
            **PIECES,
            intermediate_size=64,
            num_local_experts=8,
            num_experts_per_tok=2,
            sliding_window=None,
        ),
        [THETA, EPSILON, {"num_experts_per_tok": 3}],
    ),
    "qwen3moe": Recipe(
        "qwen2",
        model(
            "Qwen3MoeForCausalLM",
            "qwen3_moe",
            head_dim=32,
            # More than ten, so that names in alphabetical order are not in the experts' order.
            num_experts=12,
            num_experts_per_tok=3,
            moe_intermediate_size=32,
            norm_topk_prob=True,
            decoder_sparse_step=1,
            mlp_only_layers=[],
        ),
        [THETA, EPSILON, {"norm_topk_prob": False}],
        SHARP_QUERIES,
    ),
    # llama.cpp expects queries of full rank only at V2-Lite's depth.
    "deepseek2-lite": Recipe(
        "deepseek-v3",
        model(
            "DeepseekV2ForCausalLM",
            "deepseek_v2",
            **DEEPSEEK,
            hidden_size=32,
            intermediate_size=32,
            num_hidden_layers=27,
            first_k_dense_replace=25,
            num_attention_heads=2,
            q_lora_rank=None,
            kv_lora_rank=32,
            v_head_dim=32,
            n_routed_experts=8,
            n_shared_experts=2,
            num_experts_per_tok=3,
            n_group=1,
            topk_group=1,
            topk_method="greedy",
            scoring_func="softmax",
            norm_topk_prob=False,
            routed_scaling_factor=1.0,
            rope_scaling=deepseek_yarn(0.707),
        ),
        [UNSCALED, {"rope_scaling": deepseek_yarn(1.0)}, {"routed_scaling_factor": 1.3}],
        DEEP | {r"experts.*down_proj": (0.0, 0.5), "q_proj": (0.0, 0.3)},
    ),
    # The full V2 ranks a group by its best expert, where V3 sums the best two.
    "deepseek2-groups": Recipe(
        "deepseek-v3",
        model(
            "DeepseekV2ForCausalLM",
            "deepseek_v2",
            **DEEPSEEK,
            first_k_dense_replace=1,
            num_key_value_heads=4,
            q_lora_rank=32,
            kv_lora_rank=32,
            v_head_dim=32,
            n_routed_experts=12,
            n_shared_experts=2,
            num_experts_per_tok=3,
            n_group=4,
            topk_group=2,
            topk_method="group_limited_greedy",
            scoring_func="softmax",
            norm_topk_prob=False,
            routed_scaling_factor=4.0,
        ),
        [{"topk_method": "greedy"}, {"routed_scaling_factor": 1.0}],
    ),
    "deepseek2": Recipe(
        "deepseek-v3",
        model(
            "DeepseekV3ForCausalLM",
            "deepseek_v3",
            **DEEPSEEK,
            num_hidden_layers=3,
            first_k_dense_replace=1,
            num_key_value_heads=4,
            q_lora_rank=96,
            kv_lora_rank=64,
            v_head_dim=16,
            n_routed_experts=16,
            n_shared_experts=1,
            num_experts_per_tok=3,
            n_group=4,
            topk_group=2,
            topk_method="noaux_tc",
            scoring_func="sigmoid",
            norm_topk_prob=True,
            routed_scaling_factor=2.5,
            num_nextn_predict_layers=1,
            rope_scaling=deepseek_yarn(1.0),
        ),
        [UNSCALED, {"topk_group": 4}, {"norm_topk_prob": False}, {"routed_scaling_factor": 1.0}],
        {"correction_bias": (0.0, 0.2), r"experts\.\d+\.down_proj": (0.0, 0.15)},
        {"model.layers.3.eh_proj.weight": "64x128", "model.layers.3.enorm.weight": "64"},
    ),
    "bert": Recipe(
        "word-piece",
        model(
            "BertModel",
            "bert",
            **BERT,
            max_position_embeddings=256,
            type_vocab_size=2,
            bos_token_id=...,
            eos_token_id=...,
            pad_token_id=0,
        ),
        [{"layer_norm_eps": 1e-12}, {"hidden_act": "silu"}, {"is_decoder": True}],
        modules=sentence_modules("mean_tokens"),
    ),
    "xlm-roberta": Recipe(
        "unigram",
        model(
            "XLMRobertaModel",
            "xlm-roberta",
            **BERT,
            vocab_size=92,
            max_position_embeddings=258,
            type_vocab_size=1,
            bos_token_id=0,
            eos_token_id=2,
            pad_token_id=1,
        ),
        # Positions count from the padding token's id.
        [{"layer_norm_eps": 1e-5}, {"pad_token_id": 3}],
        modules=sentence_modules("cls_token"),
    ),
    "gemma-embedding": Recipe(
        "gemma-embedding",
        model(
            "Gemma3TextModel",
            "gemma3_text",
            **GEMMA3 | {"sliding_window": 8},
            num_hidden_layers=6,
            use_bidirectional_attention=True,
        ),
        [EPSILON, {"sliding_window": 10}, {"sliding_window": 6}, {"rope_local_base_freq": 1e4}],
        GEMMA_DRAWS | {"q_norm": (0.5, 0.75)},
        modules=sentence_modules("mean_tokens", (64, 160), (160, 64)),
    ),
    "qwen3-embedding": Recipe(
        "qwen2-embedding",
        model("Qwen3ForCausalLM", "qwen3", head_dim=32, tie_word_embeddings=True),
        [THETA, EPSILON],
        SHARP_QUERIES,
        modules=sentence_modules("lasttoken"),
    ),
}


@dataclass
class Lora:
    targets: list[str]
    scale: float = 1.0
    settings: Json = field(default_factory=dict)
    # The size of each update beside its input's, before `lora_alpha` and the scale.
    strength: float = 0.15


ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
LINEAR = [*ATTENTION, "gate_proj", "up_proj", "down_proj"]
LATENT = ["q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj", "o_proj"]
DELTA = ["in_proj_qkv", "in_proj_z", "in_proj_a", "in_proj_b", "out_proj"]

# The base model, and the adapters that are applied to it together.
ADAPTED = {
    "lora-several": (
        "llama",
        [
            Lora(LINEAR, 0.75),
            Lora(["q_proj", "v_proj"], -0.5, {"r": 32, "lora_alpha": 96}),
            Lora(["k_proj", "down_proj"], 1.5, {"r": 3, "lora_alpha": 2}),
        ],
    ),
    "lora-stabilised": ("qwen2", [Lora(["v_proj"], 0.5, {"use_rslora": True})]),
    "lora-stacked": ("phi3-long", [Lora(["qkv_proj", "gate_up_proj"])]),
    "lora-vocabulary": ("llama", [Lora(["embed_tokens", "lm_head"])]),
    "lora-delta-rule": ("qwen35", [Lora(DELTA + ATTENTION)]),
    "lora-convolution": ("lfm2", [Lora(["in_proj", "out_proj", "w1", "w2", "w3"])]),
    "lora-latent": ("deepseek2", [Lora(LATENT)]),
    "lora-experts": ("qwen3moe", [Lora(["gate_proj", "up_proj", "down_proj"])]),
    "lora-smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", [Lora(LINEAR, strength=0.1)]),
}

REAL_EMBEDDERS = {"all-minilm": "sentence-transformers/all-MiniLM-L6-v2"}

NAMES = [*RECIPES, *ADAPTED, *REAL_EMBEDDERS]
