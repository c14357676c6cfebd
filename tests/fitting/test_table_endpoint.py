"""/table names the columns as /fit does."""

TEXT = "Day;Flow rate (l/s);Site\n01.03.2026;2,5;north\n03.03.2026;NA;south\n14.03.2026;4;north\n"


def test_each_column_has_its_name_kind_and_first_numbers(client):
    answer = client.post("/table", files={"data": ("flow.csv", TEXT.encode("utf-16"))}).json()
    day, flow, site = answer["columns"]
    assert day == {"name": "Day", "heading": "Day", "kind": "dates", "rows": 3, "gaps": 0, "first": [0, 2, 13]}
    assert (flow["name"], flow["heading"], flow["gaps"]) == ("Flow_rate", "Flow rate (l/s)", 1)
    assert flow["first"] == [2.5, None, 4]
    assert site["kind"] == "text"
    assert "'north'" in site["detail"]
    assert [note["code"] for note in answer["notes"]] == ["dates"]
    assert client.post("/fit", json={"model": "Flow_rate = a*Day", "data": TEXT}).json()["rows"] == 2


def test_json_may_hold_constants_and_matrices(client):
    answer = client.post("/table", json={"data": {"g": 9.81, "X": [[1, 2], [3, None]]}}).json()
    assert [(column["kind"], column.get("gaps")) for column in answer["columns"]] == [("constant", None), ("matrix", 1)]


def test_what_is_no_table_is_refused(client):
    reply = client.post("/table", json={"data": "1,2\n3,4"})
    assert (reply.status_code, reply.json()["errors"][0]["code"]) == (422, "no_header")
