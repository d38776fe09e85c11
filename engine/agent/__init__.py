"""The loop behind `think`: a conversation kept as steps, whose every tool call goes through the gateway."""
