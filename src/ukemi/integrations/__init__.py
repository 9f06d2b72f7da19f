"""Recovery for agent frameworks. `pydantic_ai`, `langchain` and `openai_agents` each offer one object, `Recovery`."""
