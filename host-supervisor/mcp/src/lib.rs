//! Tasks and sandboxes as tools of the Model Context Protocol.
