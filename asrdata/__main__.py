from asrdata.cli.main import main

main()
