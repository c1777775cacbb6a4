from collections import Counter
from pathlib import Path

# For each provider: its base URL's path, and the rest of its endpoint.
PROVIDERS = {
    "openai": ("/v1", 'dialect = "openai"'),
    "unknown": ("/v1", ""),
    "responses": ("/v1", 'protocol = "responses"'),
    "azure": ("/openai/deployments/m", 'query = { api-version = "2025-04-01-preview" }'),
    "groq": ("/groq/openai/v1", 'dialect = "groq"'),
    "mistral": ("/v1", 'dialect = "mistral"'),
    "anthropic": ("/v1", 'protocol = "anthropic"'),
    "gemini": ("/v1beta", 'protocol = "gemini"'),
}
SHAPES = ["openai", "mistral", "anthropic", "gemini"]


def configure(server, name="openai", more="", tables=""):
    path, rest = PROVIDERS[name]
    Path("batchrunner.toml").write_text(
        f'[endpoints.default]\nbase_url = "http://127.0.0.1:{server.port}{path}"\n'
        f'model = "m"\napi_key_env = "KEY"\nbatch_poll_interval = 0.01\n{rest}\n{more}\n'
        f"[prices.m]\ninput = 1000\noutput = 1000\n{tables}"
    )


def prompts(count):
    return [f"p{n}" for n in range(count)]


def submit(queue, texts, batch="b", **settings):
    texts = prompts(texts) if isinstance(texts, int) else texts
    rows = [{"id": text[:20], "prompt": text} for text in texts]
    queue.submit(rows, batch=batch, **{"via": "batch", **settings})


def once_each(count):
    return Counter(prompts(count))


def endings(queue):
    return {row["custom_id"]: (row["status"], row["reason"]) for row in queue.results()}


def statuses(queue):
    return queue.status().batches[0].statuses


def leave_at_provider(queue, server, count, **settings):
    """Upload jobs, and return the batch, which stays in progress."""
    server.running = False
    submit(queue, count, **settings)
    assert queue.run(no_wait=True).exit_status == 5
    return server.look(list(server.batches)[-1])
