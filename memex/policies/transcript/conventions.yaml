# How clients name their tools and word their results. A history's shape decides wherever it can; these fill the gaps.
# Whatever is missing here is treated with caution: its outcome is unknown, and it may have changed any file.

# Globs over a tool's name in lower case, without the prefix of its MCP server.
tools:
  read: [read, "read_*file", readfile, view, "view_*", open, open_file, cat, "get_file*", "str_replace*"]
  write: [write, "write_*file", writefile, create, create_file, save_file, "str_replace*"]
  shell: [bash, sh, zsh, shell, "*_shell", "shell_*", exec, "exec*command", execute_bash, "run_*command", "run_*cmd",
          terminal, run_in_terminal, "container.exec"]
  look: [grep, glob, ls, list, find, "*search*", "list_*", "get_*", "*fetch", "codebase_*", think, "lsp*", "todo*read",
         tasklist, taskget, "view_image"]
  # These change something, but no file.
  harmless: ["*_issue", "*_comment", "*_page", "*message*", "kill*", taskstop, "close*agent", "browser_*"]
  instructions: ["*skill*", fetch_instructions, fetch_rules]
  source: ["get_issue", "get_ticket", "get_*request*", "*issue_read", "read_ticket", "get_document"]
  plan: ["*todo*write*", "*write*todo*", "update*todo*", update_plan]
  proposal: ["exit*plan*mode", plan_mode_respond]
  plan_mode: ["enter*plan*mode"]
  answer: ["ask*question*", "ask_user*", question, request_user_input, attempt_completion]
  report: [task, agent, "*subagent*", "spawn*agent", "wait*agent*", wait]
  # Kinds of subagent that have no tools to write with.
  looking_helper: [explore, explorer, plan]
  job_output: ["task*output", "bash*output", write_stdin]
  job_stop: ["kill*", "task*stop", "close*agent"]
  new_task: ["task*create", "create*task", add_task]
  task_update: ["task*update", "update*task"]

# Globs over a file's name in lower case.
files:
  instructions: [agents.md, claude.md, gemini.md, skill.md, "conventions*", "*-instructions.md", "*.mdc", .cursorrules]
  document: ["*.md", "*.txt", "*.rst", "*.adoc"]

# The arguments under which a call gives these things.
keys:
  path: [file_path, filePath, path, file, filename, target_file, absolute_path]
  command: [command, cmd, ""]
  folder: [workdir, cwd, directory]
  first_line: [offset, start_line, startLine]
  range: [limit, end_line, endLine, view_range]
  content: [content, contents, text, file_text]
  everywhere: [replace_all, replaceAll, all, expected_replacements]
  background: [run_in_background, background, is_background]
  helper: [subagent_type, agent_type]
  title: [subject, title, description, content]
  id: [taskId, task_id, id, shell_id, bash_id, session_id]

# Regular expressions. Each is tried on the opening of a result, unless its note says otherwise.
wordings:
  # Frames around a command's output, which give its exit status.
  frames:
    - '(?s)\A(?:(?:Command|Chunk ID|Wall time): [^\n]*\n)+Process (?:exited with code (?P<code>-?\d+)|running[^\n]*)\n(?:[^\n]*\n)??Output:\n(?:Total output lines: \d+\n\n)?(?P<output>.*)'
    - '(?s)\AExit code:? (?P<code>-?\d+)(?:\nWall time: [^\n]*\n(?:[^\n]*\n)??Output:)?(?:\n|\Z)(?P<output>.*)'
    - '(?s)\A\s*<returncode>(?P<code>-?\d+)</returncode>\s*(?:<output>\n?)?(?P<output>.*?)(?:</output>\s*)?\Z'
    - '(?s)\A(?P<output>.*)^Command exited with code (?P<code>\d+)\s*\Z'
  refused:
    - '(?i)\A\W*(?:error\W+)?(?:the )?user (?:has )?(?:doesn.t want|does not want|declined|denied|rejected|refused|cancell?ed|did not (?:allow|approve))'
    - '(?i)\A\W*(?:request interrupted by user|(?:exec command|patch) rejected by user|aborted by user)'
    - '(?i)\A\W*permission (?:to use|for this)[^\n]{0,200} denied'
  # A refusal with nothing of the user's in it.
  bare_refusal:
    - '(?i)wait for the user to tell you how to proceed\.\s*\Z'
    - '(?i)\A\W*(?:request interrupted by user|(?:exec command|patch) rejected by user|aborted by user)[^\n]{0,24}\Z'
  failed:
    - '\A\s*(?:<tool_use_error>|apply_patch verification failed)'
    - '(?i)\A(?:error\b|failed\b|could not |cannot |unable to |no changes )[^\n]*(?:\n[^\n]*){0,2}\Z'
  edited:
    - '(?i)\A(?:ok|done|written|saved|edited|updated|applied|success)\W*(?:\n|\Z)'
    - '(?i)\A(?:success\. |successfully (?:replaced|wrote|modified|created|edited|applied|overwrote)|replaced [1-9]|wrote )'
    - '(?i)\A(?:the )?file [^\n]{0,400}(?:has been (?:updated|edited)|created successfully)'
    - '(?i)\A(?:file created successfully|edit applied successfully|the content was successfully saved)'
  approved: ['(?i)\A\W*(?:the )?user (?:has )?approved']
  unchanged:
    - '(?i)\A[^\n]{0,40}\b(?:unchanged|not changed|n.t changed)\b[^\n]{0,40}\b(?:since|read)\b'
  running:
    - '(?i)\A[^\n]{0,60}\b(?:running in (?:the )?background|moved to the background|async agent launched)'
    - '(?m)^Process running with session ID'
  job_id: ['(?i)\b(?:session |agent|job |task )?ID:? ?(?P<id>[\w-]{3,64})']
  # Anywhere in a text that names the job.
  job_over: ['(?i)<status>(?:completed|failed|killed|stopped)</status>', '(?i)\b(?:completed|finished|exited) (?:with|\(exit)']
  task_id: ['#(?P<id>\d+)', '"id": ?"?(?P<id>[\w-]+)']
  task_over: ['(?i)\A(?:completed?|done|deleted|cancell?ed|closed)\Z']
  # The rest are looked for anywhere in a text.
  cut: ['(?i)\b(?:tokens|lines|chars|characters|output) (?:truncated|omitted|elided)\b', '<output_head>|<persisted-output>']
  boilerplate: ['\n?Shell cwd was reset to [^\n]*\Z', '\A\((?:Bash completed with )?no output\)\Z', '\n</persisted-output>\s*\Z']
  more_follows: ['\n\n[\[(](?:Showing lines |\d+ more lines|File has more lines)[^\n]*\Z']
  changed_outside: ['Note: (?P<path>[^\n]{1,400}?) was modified, either by the user']
  user_command: ['(?s)<bash-input>(?P<command>.{1,2000}?)</bash-input>', '(?s)<user_shell_command>\s*<command>(?P<command>.{1,2000}?)</command>']
  rewrites: ['--write\b|--fix\b|\bgofmt(?: -\w)* -w\b']
  rewrote_none: ['\bNo fixes applied\b']
  rewrote_some: ['(?i)\b(?:fixed|reformatted|formatted) [1-9]\d* file|files? (?:were|was) modified']
  plan_mode: ['(?i)\bplan mode is (?:still )?active\b']
  change_nothing: ['(?i)\b(?:do not|don.t) (?:edit|modify|change|write to) (?:any )?(?:files|anything|code)\b|\bmake no (?:changes|edits)\b']
  looking_title: ['(?i)\b(?:review|audit|explore|investigate|research)\b']
  changing_title: ['(?i)\b(?:fix|implement|apply|address|resolve|update|add|write|refactor|remove)']
  conflict: ['(?m)^CONFLICT \(']
  verdict: ['(?i)\b\d+ (?:passed|passing|tests?,)|\A(?:ok|PASS)\b|\btest result:']
  trouble: ['\b(?:FAIL(?:ED|URE)?|ERROR|[Ee]rror|panic|Traceback|fatal|[1-9]\d* (?:failed|failures?|issues?))\b|\w(?:Error|Exception)\b|^E  |^[ \t]*+\S+\.\w+:\d+(?::\d+)?: ']
  # Of a line of code.
  defines: ['^[ \t]*+(?:(?:export|pub|async|public|private|protected|static|default|abstract)\s+)*(?:func(?:tion)?|defp?|class|type|fn|interface|struct|enum|trait|defmodule)\s+(?:\([^)\n]*\)\s*)?(?P<name>[\w.]+)']
  container: ['\b(?:class|impl|defmodule|module|namespace|interface|object|describe|trait)\b']
  continues: ['\A(?:[})\]]|(?:end|else|elif|except|catch|finally)\b)']
  comment: ['\A(?://|/\*|\*|#|--|@)']
  # Of a Python script.
  script_writes: ['write|dump\(|unlink|remove|rename|truncate|inplace|file ?=|\)\.replace\(|[''"][wa]b?\+?[''"]']
  script_roams: ['glob|walk|listdir|iterdir|scandir|subprocess|system|popen|exec|argv|environ|shutil|runpy|importlib|[}s"'']\.\w{1,4}[''"]|with_suffix']
  # Of a command: it lists files that have been changed, perhaps by somebody else.
  shows_changes: ['\bgit (?:--no-pager )?(?:show|diff|status|log)\b', '\bgh pr diff\b']
  # Of a command: it fetches a ticket, a review or the like.
  source_command: ['\bgh (?:issue|pr) view\b', '\bgh api \S*/(?:comments|reviews)\b(?![^|]*(?:-X|-f) )', '\b(?:bd|glab \w+) (?:show|view)\b']

# A command is known by the longest of these phrases with which it opens.
commands:
  wrapper: [time, sudo, nice, npx, bunx, env, command, do, then, else, if, while, "!", "{", uv run, poetry run, bundle exec,
            pnpm exec, python -m, python3 -m]
  look: [cat, ls, grep, egrep, rg, ag, fd, find, head, tail, wc, echo, printf, pwd, cd, which, type, sort, uniq, cut, tr, jq,
         awk, sed, nl, diff, stat, file, tree, du, df, "true", "false", test, "[", "[[", sleep, date, basename, dirname,
         realpath, read, for, done, fi, "}", export, set, ps, lsof, xxd, od, column, break, json.tool, git reflog, git branch --show-current, git remote -v, git status, git diff, git log, git show,
         git blame, git grep, git ls-files, git ls-tree, git ls-remote, git cat-file, git rev-parse, git rev-list,
         git merge-base, git stash list, git worktree list, git describe, gh pr view, gh pr diff, gh pr checks, gh pr list,
         gh issue view, gh issue list, gh run view, gh run list, go doc, go list, go env, go version]
  test: [pytest, unittest, tox, go test, cargo test, cargo nextest, mix test, jest, vitest, mocha, rspec, phpunit, ctest,
         mvn test, gradle test, gradlew test, dotnet test, bun test, deno test]
  # These change something, but no file that an agent reads.
  harmless: [git add, git commit, git push, git fetch, git tag, git branch, git remote, git config, gh, glab, bd, mkdir, rmdir, chmod,
             curl, kill, pkill, go build, go vet, golangci-lint run, cargo build, cargo check, cargo clippy, mix compile,
             mix credo, mix deps.compile, go mod download, mix dialyzer, tsc, tsgo, mypy, pyright, ruff check, eslint, flake8, shellcheck]
  # These change the files and folders that they name.
  named: [rm, mv, cp, touch, tee, truncate, ln, git mv, git rm, prettier]
  unknown: [gh pr checkout, gh pr merge, gh repo]
  # These run a task of the project's own, which is judged by its name.
  runner: [make, just, task, npm, npm run, pnpm, pnpm run, yarn, yarn run, bun run, mise run, rake]
  formatting_task: [fmt, format]
  checking_task: [test, tests, lint, check, typecheck, build, vet]
  # With one of these, a command writes whatever its name suggests.
  writing_flag: [--fix, --write, --in-place, -delete, -exec, -execdir, -update, --update, --update-snapshots, --output, inplace]

# Programs that rewrite files, with globs over the names of all that they can touch.
rewriters:
  gofmt: ["*.go"]
  gofumpt: ["*.go"]
  goimports: ["*.go"]
  go fmt: ["*.go"]
  go get: [go.mod, go.sum]
  go mod: [go.mod, go.sum]
  black: ["*.py", "*.pyi"]
  isort: ["*.py", "*.pyi"]
  ruff format: ["*.py", "*.pyi", "*.md"]
  rustfmt: ["*.rs"]
  cargo fmt: ["*.rs"]
  mix format: ["*.ex", "*.exs", "*.heex"]
  mix deps.get: [mix.lock]
  biome: ["*.js*", "*.ts*", "*.?js", "*.?ts", "*.css", "*.html", "*.vue", "*.svelte", "*.astro", "*.graphql"]
