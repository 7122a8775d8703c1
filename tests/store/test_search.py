import asyncio
import random
import unicodedata

import pytest

from substrate import connect, searching
from substrate.errors import Unavailable
from substrate.model import words
from substrate.model.grants import Grant, Reach
from substrate.model.records import Writer
from substrate.paging import every
from substrate.storage.racing import race
from substrate.storage.reads import embeddings, search
from substrate.storage.tables import text_progress

# A text, the queries that find it, and those that do not.
SCRIPTS = [
    ("京都の東側", "京都 東 側 の東側 東側,京都", "東京 都京 京都東"),
    ("京都と東京", "東京 京都と東京", "東京都"),
    ("東京、都庁。京都", "都庁", "東京都 京都庁"),
    ("我用Python写代码𠮷野家", "python 代码 写 𠮷 𠮷野", "码代 吉野"),
    ("会议在3月12日", "3月12日 12 3月", "12月3日 3月1 2日"),
    ("ガラスのかぎ", "ガラス ｶﾞﾗｽ かぎ ぎ", "カラス ｶﾗｽ かき き"),
    ("ﾊﾟﾝとＡＢＣ・ビール", "パン abc ビール", "バン ハン ビル"),
    ("葛\U000e0100城の人々", "葛城 人々", "城葛"),
    ("서울에서 사람을 만났다", "서울 사람 울", "울서 사라 살"),
    ("ฉันกินข้าวที่บ้าน", "ข้าว กิน บ้าน", "ขาว ข่าว กัน บาน นิก"),
    ("ຂ້ອຍກິນເຂົ້າ", "ກິນ ເຂົ້າ", "ກັນ ເຂົາ"),
    ("ខ្ញុំ\u200bស្រលាញ់ភាសាខ្មែរ", "ភាសា ខ្មែរ ខ្ញុំស្រលាញ់", "សាភា ភសា មែរ"),
    ("မြန်မာစာ", "မြန်မာ စာ", "မာမြန် စု"),
    ("བོད་སྐད་", "བོད བོད་སྐད", "སྐད་བོད བད"),
    ("यह किताब काम की है", "किताब काम की किता", "कम कि कातिब कताब ताब"),
    ("பல் বাংলা", "பல் বাংলা", "பால் பல বালা"),
    ("Мой край, ёлка и за\u0301мок, їжа", "МОЙ край елка замок їжа", "мои краи іжа"),  # noqa: RUF001
    ("كَتَبَ أحمد الكتـاب", "كتب كُتُب احمد الكتاب کتب", "بتك"),
    ("שָׁלוֹם עולם", "שלום עוֹלָם", "םולש"),
    ("Οδός Straße İzmir Việt Łódź co\u00adop", "ΟΔΟΣ STRASSE izmir viet lodz coop", "vi op"),
]


def tenant(local, *patterns):
    grant = Grant(patterns)
    return local.acting_as(Writer(id="tenant", tier="token"), lambda sql: Reach(grant, grant.covers))


async def found(store, query, **options):
    return [each.entity async for each in every(store.search, query, **options)]


async def fill(store, prefix, count, text):
    await store.write_all([{"entity": f"{prefix}{n:03}", "fields": {"text": text}} for n in range(count)])


async def until_indexed(local):
    async with asyncio.timeout(30):
        while not await local.engine.read(search.is_current):
            await asyncio.sleep(0.005)


@pytest.fixture
def small_steps(monkeypatch):
    """Makes 100 entities a large import."""
    monkeypatch.setattr(text_progress, "STEP_ENTITIES", 10)
    monkeypatch.setattr(searching, "STEPS_A_SEARCH", 2)
    monkeypatch.setattr(search, "MAX_RECENT_CHANGES", 10)
    monkeypatch.setattr(search, "_STEP_BYTES", 2048)
    monkeypatch.setattr(search, "_STEP_SNAPSHOTS", 4)
    monkeypatch.setattr(search, "_STEPS_BEFORE_GIVING_UP", 5)


@pytest.fixture
def no_background(monkeypatch):
    monkeypatch.setattr(searching.Indexer, "start", lambda self: None)


@pytest.mark.parametrize("form", ["NFC", "NFD"])
async def test_order_and_meaningful_marks_count_in_every_script(local, form):
    await local.write_all(
        [
            {"entity": f"t{n}/x", "fields": {"text": unicodedata.normalize(form, text)}}
            for n, (text, _, _) in enumerate(SCRIPTS)
        ]
    )
    for store in (local, tenant(local, "*")):
        for n, (text, hits, misses) in enumerate(SCRIPTS):
            finding = [query for query in f"{hits} {misses}".split() if await found(store, query, type=f"t{n}")]
            assert finding == hits.split(), text


async def test_a_long_phrase_counts_to_its_end_and_does_not_span_values(local):
    phrase = "".join(map(chr, range(0x4E00, 0x4E50)))
    await local.observe("t/whole", {"text": phrase, "more": "tail"})
    await local.observe("t/split", {"texts": [phrase[:70], phrase[69:]], "more": "tail"})
    assert await found(local, f"{phrase} tai") == ["t/whole"]
    assert await found(local, f"{phrase} absent") == []


async def test_a_search_after_an_import_says_that_it_is_behind_and_the_rest_follows(store, local, small_steps):
    await fill(store, "t/", 200, "common")
    page = await store.search("common")
    assert page.behind and 20 <= len(page.items) < 200

    await until_indexed(local)
    page = await store.search("common", limit=500)
    assert (page.behind, len(page.items)) == (False, 200)


async def test_programs_that_search_once_and_exit_catch_up_between_them(database, small_steps, no_background):
    async with connect(database) as store:
        await fill(store, "t/", 60, "common")
    answers = []
    for _ in range(3):
        async with connect(database) as store:
            page = await store.search("common")
            answers.append((page.behind, len(page.items)))
    assert answers == [(True, 20), (True, 40), (False, 60)]


async def test_pages_that_would_shift_as_indexing_goes_on_say_that_they_are_behind(local, small_steps, no_background):
    await fill(local, "t/", 20, "common among others")
    await fill(local, "u/", 5, "common common")
    assert (await local.search("common", limit=10)).behind

    page = await local.search("common", limit=10)
    assert (page.behind, page.items[0].entity) == (False, "u/000")


async def test_an_index_that_is_behind_shows_nothing_that_is_gone_or_changed(local, small_steps, no_background):
    await fill(local, "t/", 4, "secret")
    assert len(await found(local, "secret")) == 4
    await fill(local, "u/", 100, "other")
    await local.delete("t/000")
    await local.erase("t/001")
    await local.observe("t/002", {"text": "public"})
    page = await local.search("secret")
    assert (page.behind, [each.entity for each in page.items]) == (True, ["t/003"])


async def test_words_that_were_worked_out_before_an_erase_are_not_saved_after_it(local):
    await fill(local, "t/", 2, "secret")
    step = await local.engine.read(text_progress.prepare)
    await local.erase("t/000")
    assert await local.engine.write(lambda sql: text_progress.save(sql, step))
    assert not await local.engine.write(lambda sql: text_progress.save(sql, step))
    assert await local.engine.read(lambda sql: sql.texts.uses("secret", 10)) == 1


async def test_a_store_that_refuses_writes_answers_in_full_or_says_why_not(local, small_steps, monkeypatch):
    def refuse(sql, step):
        raise Unavailable("The disk is full.")

    monkeypatch.setattr(text_progress, "save", refuse)
    await fill(local, "t/", 5, "common")
    assert len(await found(local, "common")) == 5
    await fill(local, "u/", 50, "common")
    with pytest.raises(Unavailable, match="disk is full"):
        await local.search("common")


async def test_a_tenant_is_answered_in_full_while_an_import_of_another_is_not_indexed(
    local, small_steps, no_background
):
    await fill(local, "t/big/", 300, "common")
    await fill(local, "t/small/", 8, "common")
    await fill(local, "t/middle/", 15, "common")
    for name, count in (("small", 8), ("middle", 15)):
        page = await tenant(local, f"t/{name}/*").search("common")
        assert (page.behind, len(page.items)) == (False, count)
    assert await local.engine.read(text_progress.indexed) == 0
    assert (await tenant(local, "t/big/*").search("absent")).behind


async def test_a_tenant_does_not_query_the_index_for_words_that_others_use_much(local, small_steps, monkeypatch):
    await fill(local, "t/own/", 40, "rare")
    await fill(local, "t/other/", 200, "common")
    await local.search("common")
    await until_indexed(local)
    monkeypatch.setattr(search, "_STEP_USES", 4)
    asked = []
    suggested = search._Search._suggested
    monkeypatch.setattr(search._Search, "_suggested", lambda self: asked.append(self.wanted.terms) or suggested(self))
    assert await found(tenant(local, "t/own/*"), "common") == []
    assert await found(tenant(local, "t/own/*"), "039") == ["t/own/039"]
    assert asked == [["039"]]


async def test_every_plan_gives_what_a_plain_reading_of_the_snapshots_does(local, no_background, monkeypatch):
    chance = random.Random(1)
    vocabulary = ["car", "card", "ca", "東京", "京都", "東京都", "都", "ข้าว", "ขาว"]
    grants = [("*",), ("a",), ("a/1*", "b/2", "b/30"), ("b", "a0")]
    texts = {}
    for round in range(4):
        changed = {
            f"{chance.choice(['a', 'a0', 'b'])}/{chance.randrange(40)}": chance.choices(vocabulary, k=3)
            for _ in range(40)
        }
        await local.write_all([{"entity": entity, "fields": {"text": text}} for entity, text in changed.items()])
        texts |= changed
        if round % 2:
            await local.search("car")
        for plan in (0, 1):
            monkeypatch.setattr(search, "race", lambda *plans, plan=plan: race(plans[min(plan, len(plans) - 1)]))
            for patterns in grants:
                query = chance.choice(vocabulary)
                type = chance.choice([None, "a", "b"])
                expected = [
                    entity
                    for entity in sorted(texts)
                    if Grant(patterns).covers(entity)
                    and type in (None, entity.partition("/")[0])
                    and any(word == query if query == "ca" else query in word for word in texts[entity])
                ]
                assert await found(tenant(local, *patterns), query, type=type, limit=7) == expected


async def test_search_by_meaning_scores_only_what_the_caller_may_read(local):
    entities = ["t/a/1", "t/a/2", "t/a/3", "t/b/1", "u/1"]
    await local.write_all([{"entity": entity} for entity in entities])
    await local.save_embeddings("m", [{"entity": entity, "version": 1, "vector": [1.0]} for entity in entities])
    await local.delete("t/a/2")
    looked_at = []
    sees = Reach(Grant(["t/a/*", "u"]), lambda entity: looked_at.append(entity) or True)
    page = await local.engine.read(
        lambda sql: embeddings.page(sql, lambda vectors: [1.0] * len(vectors), 1, None, None, 10, sees)
    )
    assert sorted(each.entity for each in page.items) == looked_at == ["t/a/1", "t/a/3", "u/1"]


def test_plain_text_has_the_same_words_beside_other_scripts():
    text = f"Foo_bar 12ab 3.14 a-b {'x' * 70} {'9' * 70}"
    assert words.document("t/1", {"a": text, "b": "é"}) == words.document("t/1", {"a": text}) + " e"
