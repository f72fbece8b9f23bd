"""The well-known programs and subcommands, which are all that is ever told of a command line."""

from typing import Final

# What a command is run for, from the least telling to the most. A line of several commands is
# named after the most telling one.
PURPOSES: Final = ("glue", "explore", "chore", "edit", "run", "verify", "ship")

_SCRIPTS = "build,check,lint,test,typecheck,type-check,ci,e2e,compile"
_RUNNERS = "npm,pnpm,yarn,bun"
# Commas part the choices for one word, and "git,jj diff,log" stands for four commands.
_KNOWN = {
    "glue": """cd,pushd,popd,echo,printf,export,set,unset,source,true,false,exit,test,read,trap
        clear,tee,tr,cut,sort,uniq,column,basename,dirname,seq,yes,write-host,set-location
        write-output,select-object,where-object,foreach-object,sort-object,format-table,out-null
        git add,stage""",
    "explore": """ls,dir,cat,bat,head,tail,less,more,nl,wc,grep,egrep,rg,ag,ack,find,fd,tree,sed,awk
        jq,yq,pwd,which,whereis,type,file,stat,du,df,diff,cmp,realpath,readlink,ps,pgrep,lsof,top
        date,whoami,id,uname,hostname,env,printenv,man,xxd,od,hexdump,strings,base64
        sha256sum,shasum,md5sum,cloc,tokei,ast-grep,netstat,ss,dig,nslookup,ping,journalctl,findstr,where
        get-content,get-childitem,get-item,select-string,test-path,get-process
        get-command,get-location,resolve-path,comm,free,uptime,nvidia-smi
        git,jj,hg,svn status,diff,log,show,blame
        git grep,branch,remote,rev-parse,rev-list,ls-files,ls-tree,ls-remote,reflog,describe
        git shortlog,merge-base,cat-file,check-ignore,config
        gh,glab api,issue,pr,mr,repo,run,release,search,workflow,auth,ci
        gh pr,issue,run view,list,diff,checks,status,watch
        go list,doc,env,version
        npm,pnpm,pip list,ls,view,show,outdated
        docker,podman ps,logs,images,inspect
        kubectl get,describe,logs,top""",
    "chore": f"""mkdir,rmdir,rm,cp,mv,ln,touch,chmod,chown,tar,zip,unzip,gzip,gunzip,kill
        pkill,killall,sleep,wait,open,code,mktemp,remove-item,copy-item,move-item,new-item
        git,gh,glab,jj,hg,svn,bd,tmux,systemctl,launchctl
        git checkout,switch,restore,reset,stash,fetch,pull,clone,init,worktree,clean,rm,mv,submodule
        git bisect
        bd create,update,close,show,list,ready,sync
        {_RUNNERS},pip,uv,poetry,pipx,conda,gem,bundle,composer,brew,apt,apt-get install,add
        dnf,apk install,add
        {_RUNNERS},pip,uv,poetry,cargo,brew remove,uninstall,update
        npm ci,init
        uv sync,lock,pip,venv,tool
        go mod,get,install
        cargo add,install,clean
        mix deps.get""",
    "edit": """apply_patch,patch,prettier,black,isort,gofmt,goimports,rustfmt,clang-format
        set-content,add-content
        sed -i
        cat >
        git apply
        go,cargo,deno,terraform fmt
        ruff,biome,mix,dotnet,dart format""",
    "run": f"""python,node,deno,ruby,perl,php,java,lua,rscript,julia,elixir,iex,tsx,ts-node
        swift,dart,bash,sh,zsh,pwsh,powershell,cmd,osascript,curl,wget,http,invoke-webrequest,ssh,scp,rsync,nc
        openssl,sqlite3,psql,mysql,redis-cli,mongosh,duckdb,ffmpeg,convert,magick,pandoc,jupyter
        {_RUNNERS},npx,uv,pip,pipx,poetry,conda,gem,bundle,composer,brew,apt,apt-get
        dnf,apk,go,cargo,rustup,mix,dotnet,flutter,rails,rake,just,mise,task,nx,turbo,vite,next,webpack,nix
        docker,podman,docker-compose,kubectl,helm,terraform,pulumi,ansible,ansible-playbook
        aws,gcloud,az,vercel,wrangler,fly,supabase,prisma,alembic,uvicorn,flask,django-admin,dbt
        claude,codex,gemini,otel-bridge,xcrun,adb,dd,mkfs,http.server,venv
        {_RUNNERS},go,cargo,deno,dotnet,mix,mise,swift,docker,podman run
        {_RUNNERS} start,dev
        {_RUNNERS} run start,dev,format
        docker,podman compose,exec,pull,stop,rm
        kubectl exec,delete,rollout
        terraform destroy,init""",
    "verify": f"""pytest,unittest,tox,nox,mypy,pyright,ty,ruff,flake8,pylint,coverage,pre-commit
        jest,vitest,mocha,playwright,cypress,tsc,tsgo,eslint,biome,oxlint,rspec,rubocop,phpunit,phpstan
        make,cmake,ctest,ninja,bazel,gcc,g++,clang,rustc,javac,mvn,gradle,xcodebuild,msbuild
        golangci-lint,staticcheck,shellcheck,swiftlint,markdownlint,actionlint,act,bats,gosec,semgrep
        {_RUNNERS},make,just,task,nx,turbo {_SCRIPTS.replace(",ci", "")}
        {_RUNNERS},mise,turbo run {_SCRIPTS}
        go,cargo,deno,dotnet,mix,swift,dart,flutter,rails,rake,bazel,mvn,gradle test,build
        ruff,biome,ty,cargo,deno,gradle check
        pnpm,yarn,bun vitest,jest,playwright,tsc,eslint,biome
        py_compile,compileall,swiftc
        go vet
        cargo clippy,nextest,bench
        mix compile,credo,dialyzer,precommit
        mvn compile,verify,package,install
        docker,podman,vite,next,uv build
        terraform plan,validate""",
    "ship": """git,jj,hg,svn commit
        git push,merge,rebase,cherry-pick,revert,tag
        gh,glab pr,mr,release create,merge
        npm,pnpm,yarn,cargo,uv,poetry publish
        docker,podman push
        kubectl,terraform apply
        helm install,upgrade
        vercel,wrangler,fly deploy
        twine""",
}


def _spelled_out(line: str) -> list[str]:
    commands = [""]
    for choices in line.split():
        commands = [f"{start} {word}".lstrip() for start in commands for word in choices.split(",")]
    return commands


# Each command's purpose, as its place in PURPOSES.
RANKS: Final = {
    command: PURPOSES.index(purpose)
    for purpose, lines in _KNOWN.items()
    for line in lines.splitlines()
    for command in _spelled_out(line)
}
UNKNOWN_RANK: Final = PURPOSES.index("run")


def purpose_of(command: str) -> str:
    return PURPOSES[RANKS.get(command, UNKNOWN_RANK)]
