//! File trees: archives, differences and three-way merges.
