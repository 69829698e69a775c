//! Tasks as sessions of the Agent Client Protocol.
