# Runs R cells for the guest agent. docs/wire.md describes the protocol, and driver.sh the
# descriptors.
#
# Cells run in the global environment, which they may empty or fill with their own `cat` and
# `paste`. So this file defines nothing there, and looks its functions up in base.
local(envir = new.env(parent = baseenv()), {
  MAX_SUMMARY <- 1000
  MAX_FRAMES <- 20
  OUTPUTS <- "/tmp/outputs"

  script <- sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE)[1])
  runtime <- dirname(dirname(script))
  once <- commandArgs(trailingOnly = TRUE)[1] == "once"
  pid <- Sys.getpid()
  cell_count <- 0

  # Each of these duplicates descriptor 0, which is then free for the cell's input.
  requests <- file("stdin", "rb")
  replies <- file("stdin", "wb")
  input <- NULL

  send <- function(...) {
    writeBin(charToRaw(paste0(...)), replies)
    flush(replies)
  }

  send_text <- function(word, lines) {
    text <- enc2utf8(paste(lines, collapse = "\n"))
    send(word, " ", nchar(text, "bytes"), "\n", text)
  }

  # Opens the file as descriptor 0, relying on open to take the lowest free number.
  open_input <- function(path) {
    if (is.null(input)) parallel:::closeFD(0) else close(input)
    input <<- file(path, "rb", raw = TRUE)
  }

  # Plots. The default device writes each page to a file, and is closed when the cell ends.

  plot_prefixes <- character()

  open_plot_device <- function(...) {
    dir.create(OUTPUTS, showWarnings = FALSE)
    prefix <- tempfile("plot-", OUTPUTS)
    plot_prefixes <<- c(plot_prefixes, prefix)
    grDevices::png(paste0(prefix, "-%03d.png"), width = 840, height = 600, res = 110)
  }

  send_plots <- function() {
    for (number in grDevices::dev.list()) {
      path <- attr(get(".Devices", baseenv())[[number]], "filepath")
      if (!is.null(path) && any(startsWith(path, plot_prefixes))) grDevices::dev.off(number)
    }
    for (path in Sys.glob(sprintf("%s-*.png", plot_prefixes))) send_text("picture", c(path, ""))
    plot_prefixes <<- character()
  }

  # Errors and warnings.

  location <- function(srcref) {
    if (is.null(srcref)) "" else paste0(attr(srcref, "srcfile")$filename, ":", srcref[1])
  }

  # The one call by which the driver runs a cell's code, so that its frames can be told apart.
  EVALUATE <- quote(eval(.cell_expression, globalenv()))

  heading <- function(kind, condition) {
    call <- conditionCall(condition)
    is_named <- !is.null(call) && !identical(call, EVALUATE)
    paste0(kind, if (is_named) paste(" in", deparse(call)[1]), ": ", conditionMessage(condition))
  }

  # Innermost first. A call's srcref is the statement that made it, if its source was kept.
  describe_calls <- function(calls, statement) {
    is_ours <- vapply(calls, function(call) identical(as.list(call), as.list(EVALUATE)), NA)
    calls <- calls[-seq_len(if (any(is_ours)) max(which(is_ours)) else length(calls))]
    places <- vapply(calls, function(call) location(attr(call, "srcref")), "")
    places <- rle(c(rev(places[nzchar(places)]), location(statement)))$values
    if (length(places) > MAX_FRAMES) {
      places <- c(places[seq_len(MAX_FRAMES - 2)], "...", places[length(places)])
    }
    sprintf("  at %s", places[nzchar(places)])
  }

  report <- function(name, message, traceback) {
    if (Sys.getpid() != pid) return(1) # the cell forked
    send_text("name", name)
    send_text("message", substr(iconv(message, "", "UTF-8", sub = "byte"), 1, MAX_SUMMARY))
    send_text("traceback", c(traceback, ""))
    1
  }

  # Running a cell.

  # Returns what `code` printed.
  capture <- function(code) {
    printed <- rawConnection(raw(), "wb")
    sink(printed)
    on.exit({
      sink()
      if (!is_complete) cat(rawToChar(rawConnectionValue(printed)))
      close(printed)
    })
    is_complete <- FALSE
    force(code)
    is_complete <- TRUE
    sub("\n$", "", rawToChar(rawConnectionValue(printed)), useBytes = TRUE)
  }

  # Prints as the console does, from the global environment, where a cell's methods are.
  show_value <- function(value) {
    printer <- if (isS4(value)) quote(methods::show(x)) else quote(base::print(x))
    eval(printer, list(x = value), globalenv())
  }

  # Every visible value is printed, as in a script. The last one is the cell's result.
  evaluate <- function(.cell_expression, is_last) {
    outcome <- withVisible(eval(EVALUATE))
    if (!outcome$visible) return()
    if (!is_last || sink.number() > 0) return(show_value(outcome$value))
    text <- capture(show_value(outcome$value))
    if (nzchar(text)) send_text("result", text)
  }

  # Returns the exit code.
  run_code <- function(path) {
    name <- sprintf("<cell %d>", cell_count <<- cell_count + 1)
    lines <- readLines(path, warn = FALSE, encoding = "UTF-8")
    code <- tryCatch(
      parse(text = lines, srcfile = srcfilecopy(name, lines), keep.source = TRUE),
      error = identity
    )
    if (inherits(code, "error")) {
      message <- conditionMessage(code)
      return(report("ParseError", sub("\n.*", "", message), message))
    }

    statement <- NULL
    calls <- list()
    on_warning <- function(condition) {
      if (getOption("warn") >= 2 || is.null(findRestart("muffleWarning"))) return()
      if (getOption("warn") >= 0) writeLines(heading("Warning", condition), stderr())
      invokeRestart("muffleWarning")
    }
    tryCatch(
      withCallingHandlers(
        allowInterrupts({
          for (i in seq_along(code)) {
            statement <- attr(code, "srcref")[[i]]
            evaluate(code[[i]], i == length(code))
          }
          0
        }),
        error = function(condition) calls <<- sys.calls(),
        warning = on_warning
      ),
      error = function(condition) {
        name <- if (inherits(condition, "simpleError")) "Error" else class(condition)[1]
        traceback <- c(heading("Error", condition), describe_calls(calls, statement))
        report(name, conditionMessage(condition), traceback)
      },
      interrupt = function(condition) {
        traceback <- c("Interrupted", describe_calls(list(), statement))
        report("Interrupted", "the cell was stopped", traceback)
      }
    )
  }

  run <- function(number) {
    # A SIGINT that came too late for the previous cell is still pending.
    tryCatch(allowInterrupts(Sys.sleep(0)), interrupt = identity)
    send("started\n")
    path <- sprintf("%s/cell-%s.R", runtime, number)
    code <- withRestarts(run_code(path), end_cell = function(status) status %% 256)
    try(send_plots())
    flush(stdout())
    code
  }

  cell_connections <- function() {
    lapply(setdiff(getAllConnections(), c(0:2, requests, replies, input)), getConnection)
  }

  # Replacements for the functions that would end the interpreter or cut it off.
  end_cell <- function(save = "default", status = 0, runLast = TRUE) {
    if (Sys.getpid() != pid) quit("no", status, FALSE)
    invokeRestart("end_cell", as.integer(status))
  }

  close_cell_connections <- function() {
    if (sink.number(type = "message") != 2) sink(type = "message")
    for (i in seq_len(sink.number())) sink()
    for (connection in cell_connections()) close(connection)
  }

  # Without a user library, install.packages would ask whether to create it.
  use_user_library <- function() {
    library <- path.expand(strsplit(Sys.getenv("R_LIBS_USER"), ":")[[1]][1])
    if (is.na(library) || library == "NULL") return()
    dir.create(library, showWarnings = FALSE, recursive = TRUE)
    .libPaths(c(library, .libPaths()))
  }

  # After a restore. If a stale handle remains, as one in a native library, the guest agent ends R.
  close_replaced_files <- function() {
    list <- file.path(runtime, "restored.r")
    bytes <- readBin(list, "raw", file.size(list))
    paths <- sub("^\\S+ \\S+ ", "", readBin(bytes, "character", sum(bytes == 0)))
    for (connection in cell_connections()) {
      path <- normalizePath(summary(connection)$description, mustWork = FALSE)
      if (path %in% paths) try(close(connection), silent = TRUE)
    }
    file.create(list)
  }

  # `code` is evaluated with the cell's own directory and variables.
  with_settings <- function(path, code) {
    bytes <- readBin(path, "raw", file.size(path))
    set_variable <- function(name, value) do.call(Sys.setenv, structure(list(value), names = name))
    before <- character()
    directory <- NULL
    on.exit({
      for (name in names(before)) {
        if (is.na(before[[name]])) Sys.unsetenv(name) else set_variable(name, before[[name]])
      }
      if (!is.null(directory)) setwd(if (dir.exists(directory)) directory else "/")
    })
    for (entry in readBin(bytes, "character", sum(bytes == 0))) {
      argument <- sub("^\\w+ ", "", entry)
      name <- sub("=.*", "", argument)
      if (startsWith(entry, "set ")) before[[name]] <- Sys.getenv(name, NA)
      if (startsWith(entry, "cd ")) directory <- setwd(argument)
      else set_variable(name, sub("^[^=]*=", "", argument))
    }
    code
  }

  serve <- function() {
    while (length(line <- readLines(requests, 1)) > 0) {
      words <- strsplit(line, " ")[[1]]
      if (words[1] == "restored") {
        close_replaced_files()
      } else if (words[1] != "reap") {
        given <- sprintf("%s/cell-%s.in", runtime, words[1])
        open_input(if (words[2] == "file") given else "/dev/null")
        settings <- sprintf("%s/cell-%s.env", runtime, words[1])
        code <- if (is.na(words[3])) run(words[1]) else with_settings(settings, run(words[1]))
        send("done ", code, "\n")
      }
    }
    0
  }

  run_once <- function() {
    open_input("/dev/fd/4")
    run(sub(" .*", "", readLines(requests, 1)))
  }

  options(device = open_plot_device, keep.source = TRUE)
  use_user_library()
  attach(
    list(q = end_cell, quit = end_cell, closeAllConnections = close_cell_connections),
    name = "sandpit", warn.conflicts = FALSE
  )
  suspendInterrupts({
    if (!once) parallel:::closeFD(4)
    quit("no", if (once) run_once() else serve())
  })
})
