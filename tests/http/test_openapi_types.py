import json
import re


async def test_a_generated_client_may_leave_out_every_optional_member_of_a_request(http):
    """By default, openapi-typescript makes a member required if it has a `default`."""
    document = (await http.get("/openapi.json")).json()
    schemas = document["components"]["schemas"]
    waiting = [operation.get("requestBody") for path in document["paths"].values() for operation in path.values()]
    sent = {}
    while waiting:
        for name in set(re.findall(r'#/components/schemas/([^"]+)', json.dumps(waiting.pop()))) - sent.keys():
            sent[name] = schemas[name]
            waiting.append(schemas[name])

    assert sent["Write"]["required"] == ["entity"]
    assert sent["Write"]["properties"]["fields"]["additionalProperties"] is True
    assert 'Default: `"observe"`' in sent["Write"]["properties"]["op"]["description"]
    members = [(name, member) for name, schema in sent.items() for member in schema.get("properties", {}).values()]
    assert [name for name, member in members if "default" in member] == []
