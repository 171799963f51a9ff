from pomcp_agent.interop.ros.node import main

main()
