from fastrec.commands.main import main

main()
