from rfa.cli import main

main()
