"""Each module asks the machine one question. `rocmbuild.detect` puts the answers together."""
