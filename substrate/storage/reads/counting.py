from substrate.model.arguments import CountQuery
from substrate.model.paging import Sees
from substrate.model.records import Count, Page
from substrate.storage.database import Sql


def page(sql: Sql, asked: CountQuery, sees: Sees) -> Page[Count]:
    raise NotImplementedError
