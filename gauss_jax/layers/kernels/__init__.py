"""Hand-written gradients and per-device forms. Each function says which plain one it equals."""
