from substrate.model.arguments import TypesQuery
from substrate.model.paging import Sees
from substrate.model.records import Page, TypeSummary
from substrate.storage.database import Sql


def page(sql: Sql, asked: TypesQuery, sees: Sees) -> Page[TypeSummary]:
    raise NotImplementedError
