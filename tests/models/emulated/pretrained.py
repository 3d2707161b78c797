"""Pretrained transformers on the emulated NPU, against the CPU: DETR and a language model."""

import copy

import pytest
import skimage.data
import torch
import transformers
from models.training import assert_a_mixed_precision_step_learns, assert_gradients_are_the_cpus

DETR, GPT = "facebook/detr-resnet-50", "distilbert/distilgpt2"


class TestDetr:
    @pytest.fixture(scope="class")
    def model(self):
        return transformers.DetrForObjectDetection.from_pretrained(DETR)

    @pytest.fixture(scope="class")
    def processor(self):
        size = {"shortest_edge": 192, "longest_edge": 288}
        return transformers.AutoImageProcessor.from_pretrained(DETR, size=size)

    @pytest.fixture
    def photograph(self, processor):
        return lambda device: processor(skimage.data.coffee(), return_tensors="pt").to(device)

    @pytest.fixture
    def loss_of(self, photograph):
        def loss(model, device):
            table = {
                "class_labels": torch.tensor([model.config.label2id["bowl"]], device=device),
                "boxes": torch.tensor([[0.5, 0.4, 0.5, 0.6]], device=device),
            }
            return model(**photograph(device), labels=[table]).loss

        return loss

    @torch.no_grad()
    def test_detections(self, model, processor, photograph):
        def detect(device):
            outputs = copy.deepcopy(model).to(device)(**photograph(device))
            return processor.post_process_object_detection(outputs, 0.7, [(400, 600)])[0]

        found = detect("npu")
        assert "cup" in [model.config.id2label[label] for label in found["labels"].tolist()]
        torch.testing.assert_close(found, detect("cpu"), rtol=1e-3, atol=1e-2, check_device=False)

    def test_gradients(self, model, loss_of):
        assert_gradients_are_the_cpus(model, loss_of)

    def test_training(self, model, loss_of):
        assert_a_mixed_precision_step_learns(copy.deepcopy(model).train(), loss_of)


class TestLanguageModel:
    @pytest.fixture(scope="class")
    def model(self):
        return transformers.AutoModelForCausalLM.from_pretrained(GPT)

    @pytest.fixture(scope="class")
    def prompts(self):
        tokenizer = transformers.AutoTokenizer.from_pretrained(GPT, padding_side="left")
        tokenizer.pad_token = tokenizer.eos_token
        texts = ["The capital of France is the city of", "One, two, three,"]
        return lambda device: tokenizer(texts, padding=True, return_tensors="pt").to(device)

    @pytest.fixture(scope="class")
    def on_npu(self, model):
        return copy.deepcopy(model).npu()

    @pytest.mark.parametrize("options", [{}, {"num_beams": 2, "repetition_penalty": 1.3}], ids=str)
    def test_search(self, model, on_npu, prompts, options):
        tokens = on_npu.generate(**prompts("npu"), max_new_tokens=6, **options)
        assert (
            tokens.tolist()
            == model.generate(**prompts("cpu"), max_new_tokens=6, **options).tolist()
        )

    def test_sampling_draws_from_the_cpus_likeliest_tokens(self, model, on_npu, prompts):
        def sample(seed):
            torch.manual_seed(seed)
            first = prompts("npu").input_ids[:1]
            return on_npu.generate(
                first, max_new_tokens=6, do_sample=True, top_k=5, top_p=0.95
            ).cpu()

        tokens = sample(0)
        likeliest = model(tokens).logits[0, -7:-1].topk(5).indices
        assert (likeliest == tokens[0, -6:, None]).any(1).all()
        assert torch.equal(sample(0), tokens) and not torch.equal(sample(1), tokens)

    def test_training(self, model, prompts):
        def loss_of(model, device):
            tokens = prompts(device).input_ids[:1]
            return model(tokens, labels=tokens).loss

        assert_a_mixed_precision_step_learns(copy.deepcopy(model).train(), loss_of)
