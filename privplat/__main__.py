from privplat.cli.main import main

main()
