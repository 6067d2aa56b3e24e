"""The fake server, made as strict as OpenAI's and Gemini's documents say that they are."""

from support.judge import careful

OPENAI_FIELDS = {
    *("model", "messages", "stream", "stream_options", "stop", "seed", "logprobs", "temperature"),
    *("top_p", "max_tokens", "max_completion_tokens", "response_format", "reasoning_effort"),
    *("service_tier", "user"),
}
GEMINI_FIELDS = OPENAI_FIELDS - {"seed", "logprobs", "service_tier"} | {"extra_body"}
KEYWORDS = {"type", "properties", "required", "additionalProperties", "items", "enum"}
KEYWORDS |= {"description", "minimum", "maximum"}


def schema_fault(schema, strings_only):
    if odd := schema.keys() - KEYWORDS:
        return f"{odd.pop()!r} is not permitted"
    if "type" not in schema or (strings_only and "enum" in schema and schema["type"] != "string"):
        return "schema must have a fitting 'type' key"
    properties = schema.get("properties", {})
    is_closed = schema.get("additionalProperties") is False and schema["required"] == [*properties]
    if schema["type"] == "object" and not is_closed:
        return "objects must be closed, with every property required"
    children = filter(None, [*properties.values(), schema.get("items")])
    return next(filter(None, (schema_fault(child, strings_only) for child in children)), None)


def as_openai(server, answer=careful):
    """One of its reasoning models."""

    def respond(body):
        if odd := body.keys() - OPENAI_FIELDS:
            return 400, f"Unrecognized request argument supplied: {odd.pop()}"
        if odd := body.keys() & {"max_tokens", "top_p"}:
            return 400, f"Unsupported parameter: {odd.pop()!r} is not supported with this model."
        if body.get("temperature", 1) != 1:
            return 400, "Unsupported value: 'temperature' supports only the default (1)."
        assert 0 <= body["seed"] < 2**31
        return _if_schema_is_sound(body, answer, strings_only=False)

    server.models, server.answer = [{"id": "gpt-5.6-terra", "owned_by": "system"}], respond


def as_gemini(server, answer=careful, thinking=3000):
    """It thinks first, within `max_tokens`, and counts that only in the total."""

    def respond(body):
        if odd := body.keys() - GEMINI_FIELDS:
            return 400, f'Invalid JSON payload received. Unknown name "{odd.pop()}"'
        if body["max_tokens"] <= thinking:
            choice = {"index": 0, "finish_reason": "length", "message": {"role": "assistant"}}
            usage = {"prompt_tokens": 7, "total_tokens": 7 + body["max_tokens"]}
            return {"choices": [choice], "usage": usage}
        reply = _if_schema_is_sound(body, answer, strings_only=True)
        if isinstance(reply, dict):
            reply["usage"]["total_tokens"] = 10 + thinking
        return reply

    server.models = [{"id": "models/gemini-3.6-flash", "owned_by": "google"}]
    server.answer = respond


def _if_schema_is_sound(body, answer, strings_only):
    schema = body.get("response_format", {}).get("json_schema", {}).get("schema")
    fault = schema and schema_fault(schema, strings_only)
    return (400, f"Invalid schema for response_format: {fault}") if fault else answer(body)
