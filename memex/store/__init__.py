"""What is kept: the archive, the conversation trees and the search indexes. Imports `policies` and `config`."""
