from seqsmith.cli import main

main()
