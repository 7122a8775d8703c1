"""Vectors that a consumer computed for snapshots. The store keeps them, and knows nothing of how they were made."""

from typing import Annotated

from pydantic import AfterValidator, Field

from substrate.model import names
from substrate.model.inputs import Input
from substrate.model.limits import MAX_PAGE, MAX_POSITION
from substrate.model.writes import EntityName

MAX_DIMENSIONS = 4096


class Embedding(Input):
    """A unit vector for one version of an entity."""

    entity: EntityName
    version: int = Field(ge=1, le=MAX_POSITION)
    vector: list[Annotated[float, Field(ge=-1.001, le=1.001)]] = Field(min_length=1, max_length=MAX_DIMENSIONS)


class NewEmbeddings(Input):
    """Embeddings by one model. Those of any other model are dropped."""

    model: Annotated[str, AfterValidator(lambda name: names.label(name, "A model's name"))]
    items: list[Embedding] = Field(max_length=MAX_PAGE, strict=False)
