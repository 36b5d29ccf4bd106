module seqsmith

go 1.23
