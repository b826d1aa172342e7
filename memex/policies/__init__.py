"""Pure decisions: spans, paging, materializing, recall. No await, clock or network; imports `config` only."""
