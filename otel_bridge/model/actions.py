"""What a tool call did, in words that are the same for every agent and are never the user's."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Final

from otel_bridge.model import Node

ACTION: Final = "agentic.tool.action"
COMMAND: Final = "agentic.tool.command"
FILE_TYPE: Final = "agentic.tool.file_type"
MOST_CALLED: Final = "agentic.tools.most_called"
_MOST_CALLED = 8
OTHER: Final = "other"
PERMISSION_MODE: Final = "agentic.permission_mode"
# The agents' names for the modes in which a tool call never waits for a person's permission.
NEVER_ASKING: Final = ("bypassPermissions", "dontAsk", "never", "yolo", "allow-all")
_ASKING = (
    *("default", "acceptEdits", "autoEdit", "plan", "auto"),
    *("on-request", "on-failure", "untrusted"),
)
# On a command in whose time no wait for permission can be hidden.
TIMED: Final = "otel_bridge.wait.ruled_out"

# The agents' names for their tools, in lower case and with no separators.
_TOOLS = {
    "read": """read readfile readmanyfiles readfiles view viewfile viewimage viewcodeitem
        viewfileoutline notebookread readnotebookcelloutput readlints geterrors getchangedfiles
        readmcpresourcetool readmcpresource clientviewfile viewcontentchunk""",
    "edit": """edit multiedit write notebookedit applypatch patch create createfile writefile
        replace strreplace strreplaceeditor strreplacebasededittool searchreplace searchandreplace
        delete deletefile editfile editfiles editor editnotebook editnotebookfile writetofile
        replaceinfile applydiff insertcontent replacestringinfile multireplacestringinfile
        inserteditintofile replacefilecontent multireplacefilecontent createdirectory filechange
        editedexistingfile newfilecreated applieddiff codeaction filedeleted astedit""",
    "search": """grep glob ls rg find list search listdir listdirectory listfiles grepsearch
        filesearch findfiles findtextinfiles searchfiles searchfilecontent searchcodebase findbyname
        codebasesearch semanticsearch codesearch lsp listcodeusages listcodedefinitionnames
        listfilestoplevel listfilesrecursive astgrep testsearch toolsearch vscodelistcodeusages""",
    "command": """bash shell powershell shellcommand localshell containerexec execcommand exec
        jsrepl command runshellcommand runcommand runcommands runterminalcmd runinterminal runtests
        runtask executecommand commandexecution writestdin bashoutput killbash killshell readbash
        writebash stopbash readpowershell writepowershell getterminaloutput commandstatus
        sendcommandinput monitor createandruntask killterminal sendtoterminal awaitterminal
        gettaskoutput readcommandoutput readterminal managetask runnotebookcell""",
    "web": """webfetch websearch fetch fetchwebpage fetchwebcontent googlewebsearch searchweb
        readurlcontent browseraction browsersubagent""",
    "delegate": """task agent subagent workflow newtask spawnagent waitagent closeagent readagent
        resumeagent sendinput sendmessage followuptask assigntask runsubagent invokesubagent
        invokeagent delegatetoagent usesubagents teamcreate teamdelete
        searchsubagent executionsubagent teamruntask teamspawnteammate definesubagent
        subagenthandback listagents interruptagent""",
    "ask": """askuserquestion askuser askquestion askquestions askfollowupquestion followup question
        requestuserinput requestpermissions notifyuser exitplanmode planexit planmoderespond
        vscodeaskquestions askpermission""",
    "plan": """todowrite todoread writetodos updatetodolist managetodolist updateplan enterplanmode
        planenter createplan switchmode taskcreate taskupdate tasklist taskget taskboundary
        reportintent updatetopic think updatesteps todo attemptcompletion taskcomplete
        submitandexit completetask structuredoutput""",
    "wait": "wait taskoutput taskstop schedulewakeup sleep",
    "skill": "skill skills useskill activateskill slashcommand runslashcommand",
    "mcp": "usemcptool usemcpserver callmcptool accessmcpresource",
}
ACTIONS: Final = (*_TOOLS, OTHER)
_BY_TOOL = {tool: action for action, tools in _TOOLS.items() for tool in tools.split()}
_SEPARATORS = str.maketrans("", "", "_-. ")


@lru_cache(maxsize=1024)
def of_tool(name: str) -> str:
    """The action of a tool with this name. VS Code puts copilot_ before some of them."""
    folded = name.lower().translate(_SEPARATORS)
    return _BY_TOOL.get(folded.removeprefix("copilot"), OTHER)


def permission_mode(logged: object) -> str:
    """The usual spelling of a mode."""
    folded = str(logged).lower().translate(_SEPARATORS)
    modes = (*NEVER_ASKING, *_ASKING)
    return next((mode for mode in modes if mode.lower().translate(_SEPARATORS) == folded), OTHER)


def of_call(call: Node) -> str:
    """What its reader found out about a call outweighs its name, and may say the action itself."""
    attributes = call.attributes
    if (known := attributes.get(ACTION)) in ACTIONS:
        return str(known)
    if command := attributes.get(COMMAND):
        return "edit" if command == "apply_patch" else "command"
    if "mcp.method.name" in attributes:
        return "mcp"
    return "edit" if "agentic.tool.lines_added" in attributes else of_tool(call.name)


def label(call: Node) -> str:
    """A tool call's name, with the command or the type of file."""
    command, kind = call.attributes.get(COMMAND, OTHER), call.attributes.get(FILE_TYPE, OTHER)
    return call.name + (f" {command}" if command != OTHER else f" .{kind}" * (kind != OTHER))


def most_called(calls: Iterable[Node]) -> list[str]:
    labels = [label(call) for call in calls if call.role == "tool_call"]
    # With so few labels, a heap for the top ones would be slower than sorting all.
    ranked = Counter(labels).most_common() if labels else []
    return [f"{name} x{count}" for name, count in ranked[:_MOST_CALLED]]
