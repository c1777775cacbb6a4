"""What each finish reason means. Gateways pass one provider's word through another's protocol,
so all protocols share this table. Letter case does not count.
"""

from batchrunner.core.call import Outcome

_WORDS: dict[Outcome, str] = {
    "finished": "stop completed complete end_turn eos eos_token",
    "stop_sequence": "stop_sequence",
    "tool_use": "tool_calls tool_call function_call tool_use",
    "output_limit": "length max_tokens max_output_tokens token_limit continuation",
    "context_full": "model_length model_context_window_exceeded",
    "refused": """
        content_filter content_filtered refusal guardrail_intervened sensitive error_toxic
        safety recitation language blocklist prohibited_content spii escalation model_armor
        image_safety image_prohibited_content image_recitation""",
    "server_error": """
        error abort aborted failed cancelled network_error insufficient_system_resource
        server_timeout reasoning_deadline_exceeded schema_enforcement_failed
        malformed_function_call malformed_tool_use malformed_model_output malformed_response
        unexpected_tool_call too_many_tool_calls missing_thought_signature no_image image_other""",
    "blocked": "pup_limited_disabled",
    # Only Anthropic's own protocol can resume a paused turn.
    "unknown_finish": "pause_turn",
}

FINISH_WORDS = {word: outcome for outcome, words in _WORDS.items() for word in words.split()}
# The provider's cap on one request, which is not the job's limit.
REQUEST_CAPS = frozenset({"continuation", "server_timeout"})
# What some servers write while the answer goes on.
NO_FINISH = frozenset({None, "", "null", "FINISH_REASON_UNSPECIFIED"})
