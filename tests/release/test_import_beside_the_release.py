async def test_an_import_into_a_released_server_writes_each_row_once(processes, released, tmp_path):
    server = await released.serve("old.db")
    (tmp_path / "rows.csv").write_text("entity,n\nt/1,1\nt/2,2\n")
    arguments = ["import", "rows.csv", "--json", "--store", server.url, "--token", server.token]
    for written in (2, 0):
        done = await processes.run(*arguments)
        assert done.code == 0, done.stderr
        assert done.json()["written"] == written
