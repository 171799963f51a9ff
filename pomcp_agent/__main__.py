from pomcp_agent.cli.main import main

main()
