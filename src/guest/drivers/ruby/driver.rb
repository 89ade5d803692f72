# frozen_string_literal: true

# Runs Ruby cells for the guest agent. docs/wire.md describes the protocol on descriptor 3.
#
#   driver.rb serve|once
#
# Cells run at the top level, so this file defines only one module there.
module Sandpit
  CELLS = File.join(__dir__, '../cell-')
  WORKSPACE = '/workspace'
  MAX_SUMMARY = 1000

  CONTROL = IO.new(3, 'r+b')
  OUTPUTS = { STDOUT => STDOUT.dup, STDERR => STDERR.dup }.freeze
  SCOPE = TOPLEVEL_BINDING.dup
  autoload :Restored, File.join(__dir__, 'restored.rb')

  class << self
    def send_text(word, text)
      CONTROL.write("#{word} #{text.bytesize}\n", text)
    end

    def hide_driver_frames(error)
      while error
        frames = error.backtrace&.take_while { |frame| !frame.start_with?(__FILE__) }
        error.set_backtrace(frames) unless error.frozen?
        error = error.cause
      end
    end

    def report(error)
      hide_driver_frames(error)
      heading = "#{error.class}: #{error.message}"
      send_text('name', error.class.to_s[0, MAX_SUMMARY])
      send_text('message', error.message[0, MAX_SUMMARY])
      trace = error.backtrace&.any? ? error.full_message(highlight: false, order: :top) : heading
      send_text('traceback', "#{trace.chomp}\n")
    end

    def evaluate(source)
      Signal.trap('INT', 'DEFAULT')
      CONTROL.write("started\n")
      $PROGRAM_NAME = "<cell #{@cell_count += 1}>"
      value = SCOPE.eval(source, $PROGRAM_NAME, 1)
      # minitest/autorun runs the tests at exit, which a serving process never reaches.
      exit(Minitest.run) if @serving && defined?(Minitest.run) && source.include?('minitest/autorun')
      value&.inspect
    ensure
      @on_interrupt = Signal.trap('INT') { nil }
    end

    # Returns the exit code.
    def run(number)
      pid = Process.pid
      result = evaluate(File.read("#{CELLS}#{number}.rb", encoding: 'UTF-8'))
      send_text('result', result) if result && Process.pid == pid
      code = 0
    rescue SystemExit => e
      code = e.status & 0xff
    rescue Exception => e
      Process.pid == pid ? report(e) : warn(e.full_message)
      code = 1
    ensure
      exit!(code || 1) if Process.pid != pid # the cell forked, and its child has reached the end
    end

    def open_streams(input)
      OUTPUTS.each { |stream, saved| stream.reopen(saved).sync = true unless stream.closed? }
      $stdout = OUTPUTS[STDOUT].dup if $stdout.closed?
      $stderr = OUTPUTS[STDERR].dup if $stderr.closed?
      STDIN.reopen(input, 'r')
      $stdin = STDIN
    end

    # Adds the steps that take a setting back to `undo`.
    def apply_setting(verb, argument, undo)
      if verb == 'cd'
        before = File.readlink('/proc/self/cwd')
        Dir.chdir(argument)
        $LOAD_PATH.insert($LOAD_PATH.index(WORKSPACE) || -1, argument)
        undo << -> { Dir.chdir(File.directory?(before) ? before : '/') }
        undo << -> { $LOAD_PATH.index(argument)&.then { |at| $LOAD_PATH.delete_at(at) } }
      else
        name, _, value = argument.partition('=')
        before = ENV.fetch(name, nil)
        ENV[name] = value
        undo << -> { ENV[name] = before } if verb == 'set'
      end
    end

    # Returns those steps.
    def apply_settings(number, has_settings)
      text = has_settings ? File.read("#{CELLS}#{number}.env", encoding: 'UTF-8') : ''
      text.split("\0").each_with_object([]) { |entry, undo| apply_setting(*entry.split(/ /, 2), undo) }
    end

    def serve
      @serving = true
      while (line = CONTROL.gets)
        number, input, has_settings = line.split
        next if number == 'reap'
        next Restored.update_handles if number == 'restored'

        open_streams(input == 'file' ? "#{CELLS}#{number}.in" : File::NULL)
        undo = apply_settings(number, has_settings)
        code = run(number)
        undo.each(&:call)
        CONTROL.write("done #{code}\n")
      end
    end

    def run_once
      number, _, has_settings = CONTROL.gets.split
      apply_settings(number, has_settings)
      code = run(number)
      Signal.trap('INT', @on_interrupt)
      exit(code)
    end

    def main(mode)
      @cell_count = 0
      @serving = false
      CONTROL.close_on_exec = true
      [CONTROL, *OUTPUTS.flatten].each { |stream| stream.sync = true }
      Signal.trap('INT') { nil }
      $LOAD_PATH.push(WORKSPACE)
      mode == 'once' ? run_once : serve
    end
  end
end

Sandpit.main(ARGV.shift)
