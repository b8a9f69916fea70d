"""Registry of the built-in models."""

# Values are import paths, so that a trial's code fingerprint covers only the model that it trains.
CATALOG = {
    "gated": "pixelshot.models.pixelcnn:gated",
    "dense": "pixelshot.models.pixelcnn:dense",
    "conditional": "pixelshot.models.pixelcnn:conditional",
    "attention": "pixelshot.models.pixelcnn:attention",
    "meta": "pixelshot.models.meta:meta",
    "attention-meta": "pixelshot.models.meta:attention_meta",
    "multiscale": "pixelshot.models.multiscale:multiscale",
    "attention-multiscale": "pixelshot.models.multiscale:attention_multiscale",
    "context": "pixelshot.models.context:ContextPixelCNN",
    "convdraw": "pixelshot.models.convdraw:ConvDRAW",
    "vma": "pixelshot.models.vma:VariationalMemory",
}


def get_module_name(name: str) -> str:
    """Return the module that defines `name`, which is a catalog name or an import path."""
    return CATALOG.get(name, name).partition(":")[0]
