use cudamend_core::Capability;

use crate::{Given, explain_given};

fn first_way(log: &str, gpu: Option<u32>) -> String {
    let findings = explain_given(log.as_bytes(), &Given { gpu: gpu.map(Capability), driver: None }).unwrap().findings;
    findings.first().and_then(|first| first.ways.first()).map(|way| way.inline()).unwrap_or_default()
}

#[test]
fn the_line_keeps_a_package_to_the_releases_that_have_the_name() {
    let old_name = "ImportError: cannot import name 'model_urls' from 'torchvision.models.resnet'";
    for (log, gpu, expected) in [
        ("cannot import name 'cached_download' from 'huggingface_hub'", None, "huggingface-hub==0.25.2"),
        ("cannot import name 'clear_device_cache' from 'accelerate.utils.memory'", None, "accelerate==0.3"),
        ("/v/lib/python3.12/a.py\nmodule 'PIL.Image' has no attribute 'ANTIALIAS'", None, "write `PIL.Image.LANCZOS`"),
        ("/v/lib/python3.12/a.py\nNo module named 'numba.decorators'", None, "with Python 3.8"),
        ("ModuleNotFoundError: No module named 'cv2'", None, "install opencv-python"),
        ("TypeError: Image.__init__() got an unexpected keyword argument 'source'", None, "gradio==3."),
        (
            "TypeError: SFTConfig.__init__() got an unexpected keyword argument 'evaluation_strategy'",
            None,
            "transformers==4.",
        ),
        (
            "    KMeans(n_jobs=2)\nTypeError: __init__() got an unexpected keyword argument 'n_jobs'",
            None,
            "scikit-learn==0.2",
        ),
        ("AttributeError: 'DataFrame' object has no attribute 'append'", None, "pandas==1.5"),
        (old_name, Some(86), "torchvision==0.1"),
        (old_name, Some(120), "no such torchvision suits this GPU"),
    ] {
        assert!(first_way(log, gpu).contains(expected), "{log}: {}", first_way(log, gpu));
    }
    for own_mistake in [
        "  File \"a.py\", line 1\nTypeError: Model.__init__() got an unexpected keyword argument 'name'",
        "module 'numpy' has no attribute 'arrary'",
        "No module named 'my_helpers'",
    ] {
        assert_eq!(first_way(own_mistake, None), "");
    }
}

fn assert_ways(cases: &[(&str, &str)]) {
    for (log, expected) in cases {
        let way = first_way(log, None);
        assert!(way.contains(expected) && way.is_empty() == expected.is_empty(), "{log}: {way}");
    }
}

#[test]
fn a_release_comes_with_the_limits_that_it_does_not_state() {
    assert_ways(&[
        ("No module named 'diffusers.models.unet_2d_blocks'", "\"huggingface-hub<=0.25.2\""),
        ("cannot import name 'PositionNet' from 'diffusers.models.embeddings'", "0.25.1 \"transformers<=4."),
        ("cannot import name 'transport' from 'ott.tools'", "\"scipy<1.13\" \"jaxlib<=0.4."),
        ("'DynamicCache' object has no attribute 'seen_tokens'", "transformers==4.53.3 \"kernels<="),
        ("No module named 'pytorch_lightning.utilities.distributed'", "==1.9.5 \"setuptools<=81"),
        ("/v/lib/python3.11/a.py\n'Graph' object has no attribute 'node'\nnetworkx", "with Python 3.8"),
        ("'DataFrame' object has no attribute 'append'", "pandas==1.5.3 \"numpy<=1.26.4\""),
        ("cannot import name 'cached_download' from 'huggingface_hub'", "==0.25.2 transformers`"),
        ("'Chatbot' object has no attribute 'style'", "gradio==3.50.2 \"starlette<1\" fastapi"),
        (
            "uv pip install gym\ncannot import name 'rendering' from 'gym.envs.classic_control'",
            "python -m pip install --no-build",
        ),
        ("state['args'].task = 1\nAttributeError: 'NoneType' object has no attribute 'task'", "\"pip<24.1\"`, then"),
        ("cannot import name 'index_add' from 'jax.ops'", "-f https://storage.googleapis.com/jax-releases/"),
        ("cannot import name 'write_vtt' from 'whisper.utils'", "\"setuptools<=81.0.0\" wheel`, then"),
        ("cannot import name 'rendering' from 'gym.envs.classic_control'", "--no-build-isolation gym==0.21.0"),
        ("module 'keras.utils.generic_utils' has no attribute 'get_custom_objects'", "\"tensorflow<=2."),
    ]);
}

#[test]
fn a_package_that_an_old_release_uses_only_if_it_is_there_is_limited_but_not_installed() {
    let error = "ImportError: cannot import name 'top_k_top_p_filtering' from 'transformers'";
    assert_ways(&[
        (&format!("File \"/v/site-packages/peft/a.py\", line 1\n{error}"), "transformers==4.38.2 \"peft<0.14\"`"),
        (
            &format!("File \"/v/site-packages/a.py\", line 1\n{error}"),
            "==4.38.2` (If peft is installed, add \"peft<0.14\" to",
        ),
    ]);
}

#[test]
fn a_package_with_builds_for_the_gpu_is_not_left_to_the_installer() {
    assert_ways(&[
        ("cannot import name 'inference_segmentor' from 'mmseg.apis'", "mmsegmentation==0.30.0`, then"),
        ("cannot import name 'inference_segmentor' from 'mmseg.apis'", "cudamend install mmcv-full==1.7.2"),
        ("cannot import name 'init_pose_model' from 'mmpose.apis'", "cudamend install mmcv-full==1.7.0"),
    ]);
}

#[test]
fn a_new_name_takes_the_first_series_that_has_it() {
    assert_ways(&[
        ("LoraConfig.__init__() got an unexpected keyword argument 'use_dora'", "peft==0.9."),
        (
            "from transformers import Blip2Processor\nImportError: cannot import name 'Blip2Processor'",
            "transformers==4.27.",
        ),
    ]);
}

#[test]
fn a_release_has_all_that_the_failing_line_imports() {
    let error = "ModuleNotFoundError: No module named 'timm.models.beit'";
    assert_ways(&[
        (error, "timm==0.5."),
        (&format!("from timm.models.beit import Beit, gen_relative_position_index as index\n{error}"), "timm==0.6."),
        (&format!("from timm.layers import Mlp\nimport timm.models.beit\n{error}"), "timm==0.5."),
    ]);
}

#[test]
fn the_caller_decides_which_way_a_package_moves() {
    let error = "TypeError: compute_loss() got an unexpected keyword argument 'num_items_in_batch'";
    let called_from =
        |file: &str| format!("File \"{file}\", line 3, in step\n  loss = self.compute_loss(model, n=n)\n{error}");
    assert_ways(&[
        (&called_from("/v/site-packages/transformers/trainer.py"), "transformers==4.45."),
        (
            &called_from("/home/a/transformers_test/run.py").replace("compute_loss()", "Trainer.compute_loss()"),
            "transformers==4.46.",
        ),
        (
            "File \"/v/site-packages/transformers/pipelines/base.py\", line 3, in __init__\n  self.check()\nTypeError: \
             TokenClassificationPipeline._sanitize_parameters() got an unexpected keyword argument 'grouped_entities'",
            "transformers==4.57.",
        ),
        ("TypeError: OwnTrainer.training_step() takes 3 positional arguments but 4 were given", "transformers==4.45."),
        ("TypeError: OwnTokenizer._pad() got an unexpected keyword argument 'padding_side'", "transformers==4.44."),
        (&called_from("run.py").replace("compute_loss()", "OwnTrainer.compute_loss()"), ""),
    ]);
}

#[test]
fn the_package_that_uses_a_name_moves_where_its_owner_follows_the_gpu() {
    let frame =
        |file: &str| format!("File \"/v/lib/python3.11/site-packages/{file}\", line 2, in <module>\n  import it\n");
    assert_ways(&[
        (
            &(frame("deepspeed/runtime/utils.py") + "ModuleNotFoundError: No module named 'torch._six'"),
            "deepspeed==0.8.",
        ),
        (
            &(frame("networkx/algorithms/dag.py") + "ImportError: cannot import name 'gcd' from 'fractions'"),
            "networkx==2.",
        ),
    ]);
}

#[test]
fn a_class_is_followed_to_its_ancestors_and_to_no_others() {
    assert_ways(&[
        ("'TfidfVectorizer' object has no attribute 'get_feature_names'", "scikit-learn==1.1."),
        ("GradientBoostingClassifier.__init__() got an unexpected keyword argument 'n_jobs'", ""),
        ("AttributeError: 'NoneType' object has no attribute 'get_feature_names'", ""),
        ("has model type `own_model` but Transformers does not recognize this architecture", ""),
        ("ModuleNotFoundError: No module named 'scripts.prepare'", ""),
        ("ImportError: this requires somethingelse >= 2.0", ""),
    ]);
}

#[test]
fn a_class_is_known_by_the_words_of_its_name() {
    assert_ways(&[
        ("AttributeError: 'GRPOOwnTrainer' object has no attribute 'llm'", "trl==0."),
        ("AttributeError: 'Hypothesis' object has no attribute 'timestep'", "nemo-toolkit==2.1."),
        ("AttributeError: TWO_D", "face-alignment==1."),
        ("AttributeError: SOME_MEMBER", ""),
    ]);
}

#[test]
fn a_package_that_holds_a_copy_of_a_much_used_class_is_not_taken_for_its_home() {
    assert_ways(&[
        ("TypeError: ChatGLMTokenizer._pad() got an unexpected keyword argument 'padding_side'", "transformers=="),
        ("TypeError: own_forward() got an unexpected keyword argument 'padding_mask'", "transformers=="),
    ]);
}

#[test]
fn names_that_any_program_might_have_are_not_blamed_on_a_package() {
    let own = |error: &str| format!("File \"train.py\", line 3, in <module>\n    main()\n{error}");
    assert_ways(&[
        ("AttributeError: 'Config' object has no attribute 'hidden_size'", ""),
        ("AttributeError: 'ResNet' object has no attribute 'fc'", ""),
        ("AttributeError: 'Block' object has no attribute 'norm1'", ""),
        ("TypeError: __init__() got an unexpected keyword argument 'batch_size'", ""),
        ("TypeError: build_model() got an unexpected keyword argument 'num_classes'", ""),
        (&own("AttributeError: 'Attention' object has no attribute 'num_heads'"), ""),
        (&own("TypeError: load_audio() got an unexpected keyword argument 'sample_rate'"), ""),
    ]);
}

#[test]
fn the_releases_are_found_for_other_faults_than_a_missing_name() {
    assert_ways(&[
        ("ValueError: 'llava' is already used by a Transformers config", "transformers==4.35."),
        ("ValueError: 'own_model' is already used by a Transformers config", ""),
        ("LlamaAttention.forward() missing 1 required positional argument: 'position_embeddings'", "==4.47."),
        ("AttributeError: module 'torch.version' has no attribute 'xpu'", "torch==2.6."),
    ]);
}

#[test]
fn a_keyword_that_a_function_passes_on_is_traced_to_that_function() {
    assert_ways(&[
        (
            "File \"/v/site-packages/whisper/transcribe.py\", line 1, in transcribe\n  DecodingOptions(**kwargs)\n\
             TypeError: DecodingOptions.__init__() got an unexpected keyword argument 'word_timestamps'",
            "openai-whisper==2023",
        ),
        ("GPT2LMHeadModel.__init__() got an unexpected keyword argument 'use_flash_attention_2'", "transformers==4."),
        ("GPT2LMHeadModel.__init__() got an unexpected keyword argument 'my_own_setting'", ""),
    ]);
}

#[test]
fn a_name_that_was_missing_for_a_while_does_not_send_a_package_back_to_where_it_came() {
    assert_ways(&[("module 'gradio.components' has no attribute 'FormComponent'", "gradio==3.36.")]);
}

#[test]
fn a_rare_name_needs_no_other_evidence() {
    assert_ways(&[
        ("AttributeError: 'Textbox' object has no attribute 'input'", "gradio==3."),
        ("TypeError: resize_segmentation() got an unexpected keyword argument 'cval'", "batchgenerators==0."),
        (
            "TypeError: <lambda>() got an unexpected keyword argument 'hallucination_silence_threshold'",
            "faster-whisper",
        ),
        ("ImportError: cannot import name 'Annotated' from 'pydantic.typing'", "pydantic==1."),
    ]);
}

#[test]
fn a_message_that_names_the_release_of_a_removal_gets_the_one_before() {
    assert_ways(&[
        ("NotImplementedError: `interp2d` has been removed in SciPy 1.14.0.", "scipy==1.13."),
        ("AttributeError: The vocab attribute was removed from KeyedVector in Gensim 4.0.0.", "gensim==3.8."),
        (
            "File \"/v/site-packages/timm/a.py\", line 1\nValueError: this option was removed in version 0.9",
            "timm==0.6.",
        ),
        ("ValueError: this option was removed in version 2.0", ""),
        ("/v/site-packages/timm/a.py:1: UserWarning: slow\nValueError: this option was removed in version 0.9", ""),
        ("FutureWarning: `interp2d` will be removed in SciPy 1.14.0.", ""),
    ]);
}

#[test]
fn an_update_under_uv_leaves_the_other_packages_alone() {
    assert_ways(&[(
        "uv run a.py\nPEFT backend is required for this method",
        "uv pip install --upgrade-package=peft peft",
    )]);
}

#[test]
fn numpy_moves_towards_the_release_that_an_extension_was_built_for() {
    assert_ways(&[
        ("module compiled against API version 0x10 but this version of numpy is 0xe", "--upgrade \"numpy<2\""),
        ("module compiled against API version 0x13 but this version of numpy is 0x11", "numpy>=2"),
    ]);
}

#[test]
fn a_package_without_a_table_gets_a_line_that_searches_its_releases() {
    assert_ways(&[
        ("cannot import name 'RpcError' from 'botocore.client'", "from botocore.client import RpcError"),
        ("module 'utils' has no attribute 'load'", ""),
        ("module 'open3d' has no attribute 'PointCloud'", "-- python -c \"from open3d import PointCloud\""),
        (
            "cannot import name 'a' from 'rare.thing' (/torch/v/lib/python3.11/site-packages/rare/thing.py)",
            "-- /torch/v/bin/python -c 'from rare.thing import a'",
        ),
    ]);
}

#[test]
fn a_class_of_the_standard_library_is_no_packages() {
    assert_ways(&[("AttributeError: 'datetime.datetime' object has no attribute 'to_pydatetime'", "")]);
}

#[test]
fn of_several_classes_with_a_keyword_the_one_that_programs_use_is_meant() {
    let error = |keyword: &str| format!("TypeError: __init__() got an unexpected keyword argument '{keyword}'");
    assert_ways(&[
        (&error("progress_bar_refresh_rate"), "pytorch-lightning==1.6."),
        (&error("checkpoint_callback"), "pytorch-lightning==1.6."),
        (&error("distributed_backend"), "pytorch-lightning==1.4."),
    ]);
}

#[test]
fn an_import_that_the_program_did_without_does_not_come_before_its_error() {
    let log = "A matching Triton is not available\nError caught was: No module named 'triton.language'\n\
        ImportError: cannot import name 'CrossAttention' from 'diffusers.models.attention'";
    assert_ways(&[(log, "diffusers==0.14.0")]);
}

#[test]
fn advice_suits_what_the_log_shows() {
    for (log, wrong) in [
        ("No matching distribution found for torch==2.6.0+cu121", "torch==2.6.0+cu121"),
        ("Invalid handle. Cannot load symbol cudnnCreate\nCuda compilation tools, release 11.8", "cu12"),
        ("cuda a.cpp:4: fatal error: THC/THC.h: No such file or directory", "cu102"),
        ("a.cu(3): error: identifier \"cudaThreadSynchronize\" is undefined", "newer"),
    ] {
        let way = first_way(log, None);
        assert!(!way.is_empty() && !way.contains(wrong), "{log}: {way}");
    }
}

#[test]
fn a_call_that_other_packages_once_made_is_known_without_its_class() {
    assert_ways(&[
        ("TypeError: __init__() got an unexpected keyword argument 'gpus'", "pytorch-lightning==1.9."),
        ("TypeError: __init__() got an unexpected keyword argument 'sparse'", "scikit-learn==1.3."),
        ("TypeError: forward() takes 2 positional arguments but 3 were given", ""),
    ]);
}

#[test]
fn a_method_that_took_any_keyword_took_that_one() {
    assert_ways(&[
        ("gr.Row(open=True)\nTypeError: Row.__init__() got an unexpected keyword argument 'open'", "gradio==3.50."),
        ("TypeError: FaceAnalysis.__init__() got an unexpected keyword argument 'providers'", "insightface=="),
        ("TypeError: Row.__init__() got an unexpected keyword argument 'colour_of_own'", ""),
    ]);
}

#[test]
fn an_object_that_is_no_longer_a_container_is_drift() {
    assert_ways(&[
        ("File \"a.py\", line 3\n  list(shape)\nTypeError: 'MultiPolygon' object is not iterable", "shapely==1.8."),
        ("TypeError: 'RunOptions' object does not support item assignment", "speechbrain==1.0."),
        ("TypeError: 'Qwen3MoeForCausalLM' object is not subscriptable", ""),
        ("TypeError: 'OwnLoader' object is not iterable", ""),
    ]);
}

#[test]
fn a_frame_that_only_relays_an_attribute_is_not_the_caller() {
    let log = "File \"own.py\", line 2\n  config.attention_dropout\n\
        File \"/v/site-packages/transformers/configuration_utils.py\", line 2, in __getattribute__\n\
        AttributeError: 'LlamaConfig' object has no attribute 'attention_dropout'";
    assert_ways(&[(log, "transformers==4.36.")]);
}

#[test]
fn the_place_of_a_warning_is_not_the_caller() {
    let error = "AttributeError: 'LlamaConfig' object has no attribute 'attention_dropout'";
    let warning = "/v/site-packages/transformers/utils/generic.py:441: UserWarning: this is deprecated";
    assert_ways(&[(&format!("{warning}\n{error}"), "transformers==4.36.")]);
}

#[test]
fn a_package_that_is_not_on_the_index_is_not_searched_for_there() {
    assert_ways(&[
        ("AttributeError: module 'clip' has no attribute 'load'", "install git+https://github.com/openai/CLIP.git"),
        ("ImportError: cannot import name 'a' from 'nvdiffrast.torch'", "install the commit of git+"),
    ]);
}

#[test]
fn a_title_gives_way_to_the_same_error_under_its_traceback() {
    let error = "TypeError: OwnTrainer.compute_loss() got an unexpected keyword argument 'num_items_in_batch'";
    let frames = "File \"/v/site-packages/transformers/trainer.py\", line 3, in step\n  loss = self.compute_loss(n=n)";
    let later = "File \"cleanup.py\", line 1, in <module>\n  stop()";
    let log = format!("{error}\n{frames}\n{error}\n{later}");
    assert_eq!(first_way(&log, None), first_way(&format!("{frames}\n{error}"), None));
}

#[test]
fn a_release_for_another_python_comes_with_its_environment() {
    let log = "/v/lib/python3.7/a.py\ncannot import name 'AnimateDiffPipeline' from 'diffusers'";
    let lines = "`cudamend install --project . --python-version 3.8`, then \
        `cudamend install --python .venv --allow-version-change diffusers==0.22.";
    assert_ways(&[(log, lines)]);
    let in_the_way = log.replace("/v/lib/python3.7", "/p/.venv/lib/python3.7/site-packages");
    assert_ways(&[(&in_the_way, "Python 3.8: `mv .venv .venv-3.7`, then `cudamend install --project .")]);
}

#[test]
fn no_line_asks_the_logs_python_for_a_release_that_it_cannot_have() {
    let ways = |python: &str, error: &str| {
        let log = format!("File \"/v/lib/python{python}/site-packages/a.py\", line 1\n{error}");
        let findings = crate::explain(log.as_bytes()).unwrap().findings;
        Vec::from_iter(findings[0].ways.iter().map(|way| (way.inline(), way.action.is_some())))
    };
    let error = "Unexpected key(s) in state_dict: \"text_model.embeddings.position_ids\".";
    let (in_place, elsewhere) = (ways("3.11", error), ways("3.12", error));
    assert!(in_place.iter().any(|(way, is_action)| way.contains("pip install transformers==4.30.2") && *is_action));
    assert!(elsewhere.iter().all(|(way, is_action)| !way.contains("pip install") && !is_action), "{elsewhere:?}");
    assert!(
        elsewhere[0].0.contains("strict=False") && elsewhere[1].0.contains("--python-version 3.11"),
        "{elsewhere:?}"
    );

    let floor = "ImportError: transformers>=4.50.0 is required for a normal functioning of this module, but found transformers==4.46.3.";
    assert!(ways("3.9", floor)[0].0.contains("pip install 'transformers>=4.50.0'"));
    assert!(ways("3.8", floor)[0].0.contains("--python-version 3.9"));
}

#[test]
fn a_method_of_the_program_gets_the_release_that_passed_what_it_requires() {
    assert_ways(&[
        (
            "File \"/v/site-packages/huggingface_hub/hub_mixin.py\", line 5, in from_pretrained\n\
             TypeError: Own._from_pretrained() missing 2 required keyword-only arguments: 'proxies' and 'resume_download'",
            "huggingface-hub==0.36.",
        ),
        ("TypeError: _own_get_batch_samples() takes 3 positional arguments but 4 were given", "transformers==4.49."),
        ("GRPOTrainer._get_train_sampler() takes 1 positional argument but 2 were given", "transformers==4.51."),
        ("TranscriptionOptions.__new__() missing 1 required positional argument: 'hotwords'", "faster-whisper==1.0.1"),
    ]);
}

#[test]
fn an_attribute_may_become_read_only_or_be_needed_by_a_parent() {
    assert_ways(&[
        ("AttributeError: property 'mode' of 'JpegImageFile' object has no setter", "pillow==10.0."),
        ("AttributeError: property 'mode' of 'Image' object has no setter", "pillow==10.0."),
        ("AttributeError: property 'size' of 'OwnThing' object has no setter", ""),
        ("AttributeError: 'LlamaOwnModel' object has no attribute 'rotary_emb'", "transformers==4.42."),
    ]);
}

#[test]
fn a_layer_without_its_state_is_too_old_or_was_pickled_by_an_older_release() {
    let findings = crate::explain(&b"AttributeError: 'ConvNormAct' object has no attribute 'aa'"[..]).unwrap().findings;
    let ways = Vec::from_iter(findings[0].ways.iter().map(|way| way.inline()));
    assert!(
        ways[0].contains("timm==1.0.12") && ways[1].contains("pickle") && ways[1].contains("timm==1.0.3"),
        "{ways:?}"
    );
}

#[test]
fn advice_claims_no_more_than_the_log_shows() {
    let cut_report = "TypeError: forward() takes 2 positional arguments but 3 were given\n\
        File \"/v/site-packages/torch/nn/modules/module.py\", line 1, in _call_impl\n\
        File \"/v/site-packages/diffusers/models/unet.py\", line 1, in forward";
    assert!(!first_way(cut_report, None).contains("torch=="), "{}", first_way(cut_report, None));
    assert_ways(&[("File \"C:/a.py\", line 1\nmodule 'torchaudio' has no attribute 'load_wav'", "knows no build")]);
}

#[test]
fn a_model_type_is_read_with_its_hyphens_and_from_a_joined_traceback() {
    let log =
        "File \"configuration_auto.py\", line 7, in __getitem__     raise KeyError(key) KeyError: 'grounding-dino'";
    assert_ways(&[(log, "transformers==4.40.")]);
}

#[test]
fn a_message_that_was_retyped_or_cut_is_read_too() {
    assert_ways(&[
        ("ImportError: cannot import name 'HybridCache'...", "transformers==4."),
        ("cannot import name cached_download from huggingface_hub", "huggingface-hub=="),
        ("OwnTokenizer has no attribute encode_plus", "transformers==4."),
        ("DataFrame' object has no attribute 'append", "pandas==1."),
        ("AttributeError: DataFrame object has no attribute append", "pandas==1."),
    ]);
}
