import pytest

from tests.protocols.reading import PROTOCOLS, document, stream

QUOTA = "You exceeded your current quota, please check your plan and billing details."
AZURE = {"code": "content_filter", "innererror": {"code": "ResponsibleAIPolicyViolation"}}
ECHO = "1 validation error: {'msg': 'Field required', 'input': 'Your credit balance is too low'}"


def gemini_quota(quota):
    details = [
        {
            "@type": "type.googleapis.com/google.rpc.QuotaFailure",
            "violations": [{"quotaId": quota}],
        },
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "13.5s"},
    ]
    return {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": QUOTA, "details": details}


ERRORS = [
    (401, {"code": "invalid_api_key"}, "blocked key"),
    (
        400,
        {"status": "INVALID_ARGUMENT", "details": [{"reason": "API_KEY_INVALID"}]},
        "blocked key",
    ),
    (402, {"message": "Insufficient Balance"}, "blocked credit"),
    (429, {"type": "insufficient_quota", "code": None, "message": QUOTA}, "blocked credit"),
    (429, {"code": "project_spend_limit_exceeded"}, "blocked credit"),
    (429, {"details": {"error_code": "enforced_spend_limit_reached"}}, "blocked credit"),
    (400, {"message": "Your credit balance is too low to access the API."}, "blocked credit"),
    (400, {"message": "You have reached your specified API usage limits."}, "blocked credit"),
    (429, gemini_quota("GenerateRequestsPerDayPerProjectPerModel"), "blocked credit"),
    (403, {"type": "permission_error"}, "blocked forbidden"),
    (404, {"message": "The model `x` does not exist."}, "blocked model"),
    (404, {"type": "not_found_error", "message": "model: x"}, "blocked model"),
    (404, {"message": "models/x is not found for API version v1beta"}, "blocked model"),
    (404, {"code": "DeploymentNotFound"}, "blocked model"),
    (404, {"message": "No endpoints found for a/b."}, "blocked model"),
    (400, {"message": "a/b is not a valid model ID"}, "blocked model"),
    (400, {"message": "Model Not Exist"}, "blocked model"),
    (400, {"message": "model 'x' not found"}, "blocked model"),
    (404, {"message": "File Not Found"}, "blocked path"),
    (429, gemini_quota("GenerateRequestsPerMinutePerProjectPerModel"), "busy"),
    (429, {"code": "slow_down"}, "busy"),
    (498, {"code": "capacity_exceeded"}, "busy"),
    (529, {"type": "overloaded_error"}, "busy"),
    (200, {"code": 429, "message": "Provider returned error"}, "busy"),
    (400, AZURE, "refused"),
    (400, {"code": "cyber_policy"}, "refused"),
    (403, {"code": 403, "message": "a/b requires moderation. Your input was flagged"}, "refused"),
    (403, {"message": "This account was flagged for review."}, "blocked forbidden"),
    (400, {"message": "Unknown field: flagged"}, "rejected"),
    (400, {"code": "context_length_exceeded"}, "context_full"),
    (400, {"message": "The input is longer than the model's context length"}, "context_full"),
    (400, {"message": "Provider error", "metadata": {"raw": "prompt is too long"}}, "context_full"),
    (400, {"message": "because max_tokens or model output limit was reached"}, "output_limit"),
    (408, {}, "dropped"),
    (524, {}, "dropped"),
    (500, {"type": "api_error"}, "server_error"),
    (200, {"code": 502, "message": "Upstream failed"}, "server_error"),
    (301, {}, "rejected"),
    # One job's own fault must not stop the others.
    (400, {"message": ECHO}, "rejected"),
    (400, {"message": "This model takes tools, but the tool 'x' was not found"}, "rejected"),
    (404, {"message": "File not found: file_1"}, "rejected"),
    (404, {"message": "Previous response with id 'resp_1' not found."}, "rejected"),
    (404, {"message": "No endpoints found that support image input"}, "rejected"),
    (413, {"code": "rate_limit_exceeded", "message": "Request too large"}, "rejected"),
]


@pytest.mark.parametrize(("status", "error", "meaning"), ERRORS)
def test_an_error_means_the_same_on_every_protocol(status, error, meaning):
    for protocol in PROTOCOLS:
        reply = document(protocol, {"error": error}, status)
        assert " ".join(filter(None, [reply.outcome, reply.cause])) == meaning, protocol


@pytest.mark.parametrize(
    "body",
    [
        {"object": "error", "message": "Bad thing", "code": 400},
        {"error": "Bad thing"},
        {"detail": "Bad thing"},
        [{"error": {"message": "Bad thing"}}],
        b"Bad\n thing",
    ],
)
def test_the_servers_words_are_kept_from_any_shape(body):
    assert document("chat", body, 400).error == "Bad thing"


def test_geminis_delay_is_read_from_its_body():
    assert document("gemini", {"error": gemini_quota("PerMinute")}, 429).retry_after == 13.5


def test_an_overload_is_busy_only_before_any_output():
    bare = b'{\n  "error": {"code": 503, "status": "UNAVAILABLE"}\n}\n'  # with no `data:`
    text = {"candidates": [{"content": {"parts": [{"text": "Hi"}]}}]}
    assert stream("gemini", bare).outcome == "busy"
    assert stream("gemini", text, bare).outcome == "server_error"


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(
    ("body", "outcome"),
    [
        (b"", "dropped"),
        (b"\n\n", "dropped"),
        (b'{"id": "a", "cho', "dropped"),
        (b"<html>Sign in</html>", "server_error"),
        (b"{}", "server_error"),
        (b"[1]", "server_error"),
    ],
)
def test_a_200_that_is_no_reply(protocol, body, outcome):
    assert document(protocol, body).outcome == outcome
