"""The history as CSV."""

import csv
import io

BOWL = {"function": "x0**2 + x1**2", "init_x": [-3, 4], "lr": 0.1, "step_num": 100}


def download(client, request):
    reply = client.post("/descent", json=request, headers={"Accept": "text/csv"})
    assert reply.headers["content-type"] == "text/csv; charset=utf-8", reply.text
    return reply.content


def table(client, request):
    return list(csv.reader(io.StringIO(download(client, request).decode("utf-8-sig"))))


def test_the_rows_are_the_history_to_the_last_digit(client):
    history = client.post("/descent", json=BOWL).json()["history"]
    columns = zip(history["step"], history["x"], history["value"], history["gradient_norm"], strict=True)
    _, *rows = table(client, BOWL)
    assert [list(map(float, row)) for row in rows] == [[step, *x, value, norm] for step, x, value, norm in columns]


def test_the_layout_is_plain(client):
    assert download(client, BOWL | {"step_num": 0}) == b"step,x0,x1,value,gradient_norm\r\n0,-3,4,25,10\r\n"


def test_each_number_of_an_array_has_a_column(client):
    header, first, *_ = table(client, {"function": "sum(W**2) + a**2", "init_x": {"W": [[1, 2], [3, 4]], "a": 5}})
    assert header[1:-2] == ["W[0, 0]", "W[0, 1]", "W[1, 0]", "W[1, 1]", "a"]
    assert first[1:-2] == ["1", "2", "3", "4", "5"]


def test_runs_have_a_column(client):
    rows = table(client, BOWL | {"step_num": 1, "runs": [{"lr": 0.5}, {"lr": 1}]})
    assert [",".join(row[:3]) for row in rows] == ["run,step,x0", "0,0,-3", "0,1,0", "1,0,-3", "1,1,3"]


def test_history_every_thins_but_cannot_empty_the_table(client):
    assert [row[0] for row in table(client, BOWL | {"history_every": 60})] == ["step", "0", "60", "100"]
    assert len(table(client, BOWL | {"history_every": 0})) == 102


def test_a_variable_cannot_take_the_name_of_another_column(client):
    header = table(client, {"function": "step**2 + value**2", "init_x": {"step": 1, "value": 1}})[0]
    assert header == ["step", "x.step", "x.value", "value", "gradient_norm"]


def test_a_name_that_a_spreadsheet_would_run_is_refused(client):
    reply = client.post("/descent", json={"function": "1", "init_x": {"=1+1": 1}}, headers={"Accept": "text/csv"})
    assert (reply.status_code, reply.json()["errors"][0]["code"]) == (422, "bad_name")


def test_an_infinite_slope_is_an_empty_cell(client):
    assert table(client, {"function": "sqrt(x)", "init_x": 0, "lr": 1})[1] == ["0", "0", "0", ""]


def test_names_beyond_ascii_come_with_a_byte_order_mark(client):
    assert download(client, {"function": "θ**2", "init_x": 1}).startswith("\ufeffstep,θ,".encode())


def test_a_schedule_and_tracked_values_have_columns(client):
    request = {"function": "lr**2", "init_x": 8, "step_num": 2, "track": {"=twice;=1": "2*lr"}}
    rows = table(client, request | {"runs": [{"lr": "0.25/(1 + step)"}, {"lr": 0.5}, {"optimizer": "auto"}]})
    assert rows[0] == ["run", "step", "x.lr", "value", "gradient_norm", "lr", "track.=twice;'=1"]
    assert [row[-2:] for row in rows[1:3] + rows[4:6]] == [["0.25", "16"], ["0.125", "8"], ["0.5", "16"], ["0.5", "0"]]
    assert rows[7][-2:] == ["", "16"]
