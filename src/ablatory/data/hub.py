"""A model's files on the Hugging Face hub, downloaded once into its cache."""

from pathlib import Path

from ablatory.errors import InputError


def hub_file(repository: str, name: str) -> Path | None:
    """None if the repository has no such file. What is cached needs no network."""
    from huggingface_hub import errors, file_exists, hf_hub_download, try_to_load_from_cache

    try:
        if cached := try_to_load_from_cache(repository, name):
            return Path(cached) if isinstance(cached, str) else None  # known to be absent
        file_exists(repository, name)  # fails at once offline, where a download keeps retrying
        return Path(hf_hub_download(repository, name))
    except errors.LocalEntryNotFoundError:
        cause = f"the Hugging Face hub did not supply its {name}. Check the connection"
    except errors.EntryNotFoundError:
        return None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        cause = "the Hugging Face hub shows no such model. A private one needs `hf auth login`"
    except Exception as error:  # the hub's and its HTTP client's errors share no base
        if isinstance(error, OSError) and error.errno:  # a full disk, a read-only cache
            raise
        cause = (
            f"the Hugging Face hub did not supply its {name} ({type(error).__name__}). "
            "Check the name and the connection"
        )
    raise InputError(f"{repository} is not a folder here, and {cause}.")
