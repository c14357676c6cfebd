import httpx

TEXTBOOK = {"function": "x0**2 + x1**2", "init_x": [-3, 4], "lr": 0.1, "step_num": 100}


def test_health(client):
    assert client.get("/health").json() == {"status": "ok"}


def test_a_real_server_answers_the_textbook_request(server):
    assert len(httpx.post(f"{server}/descent", json=TEXTBOOK).json()["history"]["x"]) == 101
