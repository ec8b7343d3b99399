"""Which architectures came to vLLM, or left it, after the course's release.

The names are the differences between the releases' model_executor/models/registry.py.
"""

from collections.abc import Mapping, Sequence

_ADDED = {
    "0.33.0": """
        AliceAIForCausalLM Alpamayo2Super BeamForCausalLM ClefFlashForJointSchema
        ColUltraVBertForRetrieval D3ForSequenceClassification DFlash2BeamDraftModel
        DFlashQwen3XPressModel DomynEdgeForCausalLM DoryForCausalLM FlintForCausalLM
        Kolibri1ForCausalLM Lfm2BidirectionalModel MiniCPMOcrForConditionalGeneration
        ModernVBertModel MuseSparkDSparkModel MuseSparkForConditionalGeneration ParseAuxMTPModel
        Qwen3XPressModel RadioMBartPrefixForCausalLM Step5ForCausalLM Step5ForConditionalGeneration
        Step5MTP TransformersForMTP TransformersMoEForMTP
    """,
    "0.34.0": """
        CanaryForConditionalGeneration DFlash2RicursiveDraftModel DSparkMiniMaxDraftModel
        KimiK31ForConditionalGeneration Lfm3AudioForConditionalGeneration Lfm3ForCausalLM
        Lfm3VlForConditionalGeneration MingV3ASRForConditionalGeneration MistralLarge4DSparkModel
        MistralLarge4ForCausalLM Nemotron3_5TranscribeForConditionalGeneration
        Nemotron3_5TranscribeMTPModel RicursiveForCausalLM UltraVBertModel
        UnlimitedOCR2TextForCausalLM ZayaForCausalLM
    """,
    "0.35.0": """
        DSpineDraftModel GraniteDoclingForConditionalGeneration GteForSequenceClassification
        HYV4DFlyModel HYV4FlashForCausalLM HYV4FlashVLForConditionalGeneration
        HYV4VLForConditionalGeneration Inkling2DSparkModel Inkling2ForConditionalGeneration
        Inkling2LoopForConditionalGeneration Lfm3OmniForConditionalGeneration MiniCPM5MoEForCausalLM
        ModernBertDecoderForCausalLM Nemotron4ForConditionalGeneration
        NemotronLabsDiffusionForCausalLM NemotronLabsDiffusionModel NemotronShortcutMTPModel
        OmniASRForConditionalGeneration Qwen2_5OmniThinkerForConditionalGeneration
        Qwen3OmniMoeThinkerForConditionalGeneration Qwen3_5ForSlotDecision
        ShieldGemma2ForImageClassification TransformersMultiModalForTranscription YoutuForCausalLM
    """,
    "0.36.0": """
        Alpamayo2Edge CohereAsrV2ForConditionalGeneration CohereDSparkModel ErgoForCausalLM
        Gemma4ForSlotDecision HybridAsrForConditionalGeneration JinaEmbeddingsV3Model
        KananaVDecideModel Molmo3ForConditionalGeneration NemotronForDecision OmniEVIEBackbone
        Qwen4MoeForConditionalGeneration Siglip2Model
    """,
}
_REMOVED = {
    "0.33.0": """
        MedusaModel
    """,
    "0.34.0": """
        KeyeForConditionalGeneration KeyeVL1_5ForConditionalGeneration PEagleDraftModel
        PeagleLlamaForCausalLM PeagleQwen3ForCausalLM
    """,
    "0.35.0": """
        DbrxForCausalLM FalconMambaForCausalLM JambaForCausalLM JambaForSequenceClassification
        JinaEmbeddingsV5Model LLaMAForCausalLM MambaForCausalLM OpenPanguVLForConditionalGeneration
        Qwen2_5OmniForConditionalGeneration Qwen2_5OmniModel Qwen3OmniMoeForConditionalGeneration
        TeleChat2ForCausalLM TeleChat3ForCausalLM TeleFLMForCausalLM
    """,
}


def _release_of_all(architectures: Sequence[str], table: Mapping[str, str]) -> list[str]:
    """Each one's release, or nothing if the table lacks one: vLLM needs only one that it knows."""
    releases = {name: release for release, names in table.items() for name in names.split()}
    if not all(name in releases for name in architectures):
        return []
    return [releases[name] for name in architectures]


def added_in(architectures: Sequence[str]) -> str | None:
    """The first release that loads a model with these architectures, if ours does not."""
    return min(_release_of_all(architectures, _ADDED), default=None)


def removed_in(architectures: Sequence[str]) -> str | None:
    """The first release that no longer loads it, if that is later than ours."""
    return max(_release_of_all(architectures, _REMOVED), default=None)
